"""From the content of a YAML file to a space, checked whole."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from card.errors import UserError, nearest
from card.settings import DecodeSettings, Settings
from sweeps.space import Dimension, Space, distinct, stage_of
from sweeps.trial import Params

SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "spaces").glob("*.yaml"))}
MAX_POINTS = 10_000
_FORMS = ("range", "integer", "choice", "grid")
_EXAMPLE = "{range: [0.1, 1]}, {integer: [2, 32]}, {choice: [a, b]} or {grid: [a, b]}"
# Gives a value in the type of a setting, and refuses an unknown setting or a value that it cannot have.
Checked = Callable[[str, Any], Any]


def parse_space(content: Mapping[Any, Any], checked: Checked, read: Callable[[Path], Mapping[Any, Any]]) -> Space:
    _only(content, ("include", "search", "always"), "A space")
    search: dict[str, Dimension] = {}
    always: list[Params] = []
    for name in _listed(content.get("include")):
        if str(name) not in SHIPPED:
            raise UserError(f"There is no shipped space {name!r} to include. {nearest(str(name), SHIPPED)}")
        part = parse_space(read(SHIPPED[name]), checked, read)
        search |= {key: each for key, each in part.search.items() if key not in _selectors_of(part.search)}
        always += part.always
    for key, spec in _dotted(content.get("search"), "search").items():
        search[key] = _dimension(_searchable(key, checked), spec, checked)
        always = [point for point in always if key not in point or search[key].contains(point[key])]
    always += [_point(point, checked) for point in _listed(content.get("always"))]
    if not search and not always:
        raise UserError(
            "The space is empty. Give `search:` and a setting, as in `decode.threshold: {range: [0.1, 1]}`."
        )
    if math.prod(len(each.values) for each in search.values() if each.grid) > MAX_POINTS:
        raise UserError(f"The grids have over {MAX_POINTS:,} combinations. Make some of them choices.")
    return Space(_ordered(_with_needs(search)), distinct(always))


def _only(content: Mapping[Any, Any], known: tuple[str, ...], owner: str) -> None:
    for key in content:
        if key not in known:
            setting = str(key).partition(".")[0] in Settings.sections() and "search" in known
            advice = "Put it under `search:`." if setting else nearest(str(key), known)
            raise UserError(f"{owner} takes {', '.join(known)}, and not {key}. {advice}")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dotted(content: Any, owner: str) -> dict[str, Any]:
    """Settings may be nested in their sections or given by dotted key."""
    if not isinstance(content, dict | None):
        raise UserError(f"`{owner}` must hold `setting: value` lines.")
    flat: dict[str, Any] = {}
    for key, value in (content or {}).items():
        nested = key in Settings.sections() and isinstance(value, dict)
        for name, inner in (
            {f"{key}.{name}": inner for name, inner in value.items()} if nested else {key: value}
        ).items():
            if name in flat:
                raise UserError(f"`{owner}` has {name} twice. Keep one.")
            flat[str(name)] = inner
    return flat


def _searchable(key: str, checked: Checked) -> str:
    checked(key, Settings().flat().get(key))
    section, name = key.split(".")
    if section == "decode" and name in DecodeSettings.SAMPLING:
        raise UserError(f"{key} cannot be searched: likelihood says nothing about sampling. Give it when you generate.")
    if key == "objective.name":
        raise UserError("A study has one objective. To set several side by side, use `card compare`.")
    reads_files = section == "data" and name not in ("tokenizer", "vocab_size")
    if section in ("sweep", "serve") or reads_files or key in ("train.init", "train.storage"):
        raise UserError(f"{key} is the same for a whole study, and cannot be searched. Give it as {key}=VALUE.")
    return key


def _point(content: Any, checked: Checked) -> Params:
    point = {_searchable(key, checked): checked(key, value) for key, value in _dotted(content, "always").items()}
    return {other: value for key in point for other, value in Settings.needs(key).items()} | point


def _dimension(key: str, spec: Any, checked: Checked) -> Dimension:
    if not isinstance(spec, dict):
        raise UserError(f"{key} must be one of {_EXAMPLE}. To hold it still, give {key}=VALUE on the command line.")
    _only(spec, (*_FORMS, "log", "step", "when"), key)
    forms = [form for form in _FORMS if form in spec]
    if len(forms) != 1 or not isinstance(listed := spec[forms[0]], list) or not listed:
        raise UserError(f"{key} must have exactly one of {_EXAMPLE}.")
    if forms[0] in ("range", "integer") and len(listed) != 2:
        raise UserError(f"{key} has the range {listed}. Give two numbers, with a point for any decimals.")
    values = [checked(key, value) for value in listed]
    conditions = _dotted(spec.get("when"), "when").items()
    when = {other: [checked(other, value) for value in _listed(each) or [None]] for other, each in conditions}
    if forms[0] in ("choice", "grid"):
        if spec.keys() & {"log", "step"}:
            raise UserError(f"{key} lists its values, so it takes neither log nor step.")
        return Dimension(list(dict.fromkeys(values)), grid=forms[0] == "grid", when=when)
    if any(type(value) not in (int, float) for value in values) or values[0] >= values[1]:
        raise UserError(f"{key} has the range {listed}. Give two numbers, the lower first, or use choice.")
    whole, log, step = isinstance(values[0], int), spec.get("log", False), spec.get("step")
    if not isinstance(log, bool) or (log and (values[0] <= 0 or step)):
        raise UserError(f"{key} has log: {log}. It must be true or false, and true needs a range above 0 and no step.")
    if forms[0] == "integer" and not whole:
        raise UserError(f"{key} is not a whole number. Use range, or list its values in a choice.")
    if step is not None and (not whole or type(step) is not int or step < 1 or (values[1] - values[0]) % step):
        raise UserError(f"{key} has step: {step}. A step is a whole number that divides a range of whole numbers.")
    return Dimension(range=values, log=log, step=(step or 1) if whole else None, when=when)


def _selectors_of(search: Mapping[str, Dimension]) -> set[str]:
    return {other for key in search for other in Settings.needs(key)}


def _with_needs(search: dict[str, Dimension]) -> dict[str, Dimension]:
    """τ varies only in threshold mode, and so on. A mode or recipe that is not searched is one that is needed."""
    implied = {key: {other: [value] for other, value in Settings.needs(key).items()} for key in search}
    search = {key: replace(each, when=implied[key] | each.when) for key, each in search.items()}
    for selector in sorted(_selectors_of(search) - search.keys()):
        needed = (value for each in search.values() for value in each.when.get(selector, []))
        search[selector] = Dimension(list(dict.fromkeys(needed)))
    for key, each in search.items():
        for other, values in each.when.items():
            if other not in search or stage_of(other) != stage_of(key):
                raise UserError(f"{key} depends on {other}, which is not a searched {stage_of(key)} setting.")
            if values != (effective := implied.get(key, {}).get(other, values)):
                raise UserError(f"{key} has an effect only when {other} is {effective[0]}. Change its `when`.")
            if never := [value for value in values if not search[other].contains(value)]:
                raise UserError(f"{key} varies when {other} is {never[0]}, which it never is. Add that, or drop {key}.")
    return search


def _ordered(search: dict[str, Dimension]) -> dict[str, Dimension]:
    try:
        order = TopologicalSorter({key: each.when.keys() for key, each in search.items()}).static_order()
        return {key: search[key] for key in order}
    except CycleError as error:
        raise UserError(f"The conditions go in a circle: {' → '.join(error.args[1])}. Drop one.") from None
