"""From a preset, a YAML file and `key=value` overrides to checked settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader
from omegaconf.errors import OmegaConfBaseException

from card.data.reading.text_files import read_text
from card.errors import UserError, nearest
from card.presets import PRESETS
from card.settings import Settings, TrainSettings
from flows import gpus

_MAX_FILE_BYTES = 100_000
_SYMBOLS = {
    "objective.tail_factor": ("λ", "lambda", "lam"),
    "objective.decay": ("p",),
    "objective.smoothing": ("β", "beta"),
    "decode.threshold": ("τ", "tau"),
    "train.learning_rate": ("lr",),
}


@dataclass(frozen=True)
class Config:
    """`given` holds what the user set, by dotted key. It `continues_init` if it starts from a study that had one."""

    settings: Settings
    given: dict[str, Any]
    continues_init: bool = False

    def given_in(self, section: str) -> dict[str, Any]:
        return _section(self.given, section)


def load_config(
    preset: str | None,
    file: Path | None,
    overrides: Sequence[str],
    base: Settings | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """Without a `preset`, settings start from `base` if there is one. `defaults` lie between that and the user's."""
    given = dict(_flatten(read_yaml(file))) if file else {}
    given |= map(_parse_override, overrides)
    given = {key: checked_value(key, value) for key, value in given.items()}
    sections = (
        asdict(base) if base and not preset else _preset_sections(preset or ("small" if gpus.count() else "demo"))
    )
    for layer in map(with_needs, (defaults or {}, given)):
        if any(layer.get(f"train.{budget}") for budget in TrainSettings.BUDGETS):
            sections["train"] |= dict.fromkeys(TrainSettings.BUDGETS)
        for name in sections:
            sections[name] |= _section(layer, name)
    return Config(Settings.from_dict(sections), given, bool(base and not preset and base.train.init))


def checked_settings(content: Mapping[Any, Any]) -> dict[str, Any]:
    """By dotted key, from settings that may be nested."""
    return {key: checked_value(key, value) for key, value in _flatten(content)}


def with_needs(given: Mapping[str, Any]) -> dict[str, Any]:
    """See `Section.with_needs`."""
    sections = {name: kind.with_needs(_section(given, name)) for name, kind in Settings.sections().items()}
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _preset_sections(preset: str) -> dict[str, Any]:
    if preset not in PRESETS:
        raise UserError(f"There is no preset {preset!r}. {nearest(preset, PRESETS)}")
    return {name: dict(PRESETS[preset].get(name, {})) for name in Settings.sections()}


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give a YAML file.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {_MAX_FILE_BYTES:,} bytes. Give a YAML file of settings.")
    try:
        # OmegaConf's loader reads 1e-3 as a number and refuses a key given twice. Pasted text has no-break spaces.
        content = yaml.load(read_text(path).replace("\N{NO-BREAK SPACE}", " "), Loader=get_yaml_loader()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines, such as `train.steps: 500`.")
    return content


def read_shipped[T](name: str, shipped: Mapping[str, Path], kind: str, parse: Callable[[dict[str, Any]], T]) -> T:
    """A `kind` of YAML file that is shipped under this name, or the user's own."""
    path = shipped.get(name) or Path(name)
    if not path.is_file():
        advice = "" if path.suffix else nearest(name, shipped)
        raise UserError(f"{name} is neither a file nor a shipped {kind} ({', '.join(shipped)}). {advice}".strip())
    content = read_yaml(path)
    try:
        return parse(content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def checked_value(key: str, value: Any) -> Any:
    """`value` in the type of the setting `key`, if that setting may have it."""
    known = Settings().flat()
    if key not in known:
        name = key.rpartition(".")[2].lower()
        alike = [other for other in known if name in (other.partition(".")[2], *_SYMBOLS.get(other, ()))]
        raise UserError(f"There is no setting {key}. {nearest(key, alike or known)}")
    section, name = key.split(".")
    kind = Settings.sections()[section]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        if isinstance(value, (list, dict)) or "${" in str(value):
            raise ValueError
        value = OmegaConf.select(OmegaConf.merge(OmegaConf.structured(kind), {name: value}), name)
    except OmegaConfBaseException, ValueError:
        shown = "a list or mapping" if isinstance(value, (list, dict)) else repr(value)
        raise UserError(f"{key} is {shown}, and must be {kind.kind_of(name)[1]}.") from None
    return kind.checked(name, value)


def _parse_override(override: str) -> tuple[str, Any]:
    key, _, text = override.partition("=")
    try:
        # A column may be named `no`, `1.0` or `a: b`, and a separator be `|`.
        is_name = key in ("data.field", "data.group_field", "data.separator") and text not in ("", "null")
        return key, text if is_name else yaml.load(text, Loader=get_yaml_loader())
    except yaml.YAMLError, RecursionError:
        return key, text


def _flatten(content: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if key in Settings.sections() and (value is None or isinstance(value, dict)):
            yield from ((f"{key}.{name}", inner) for name, inner in (value or {}).items())
        elif key in ("search", "always", "include"):
            raise UserError(f"`{key}` belongs in a search space. Give this file with --space, not --config.")
        elif isinstance(value, dict):
            raise UserError(f"There is no section {key}. {nearest(str(key), Settings.sections())}")
        else:
            yield str(key), value


def _section(given: Mapping[str, Any], section: str) -> dict[str, Any]:
    return {key.partition(".")[2]: value for key, value in given.items() if key.startswith(f"{section}.")}
