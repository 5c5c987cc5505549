"""Which field of a record is its text, and which its group."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from card.data.reading.text_files import NotText
from card.errors import UserError
from card.settings import DataSettings

# What its place is counted in, that place, and its fields.
Record = tuple[str, int, dict[str, Any]]
_SAMPLED_RECORDS, _SAMPLED_CHARACTERS, _DEEPEST = 1000, 2**22, 8
_MANY, _LABEL_BYTES = 20, 32
# Two words in a row, a phrase in a script that has no spaces, or something too long for an identifier.
_PROSE = re.compile(r"[^\W\d_]\W{0,3}\s+\W{0,3}[^\W\d_]|[^\x00-\u0dff\s]{6}|^(?!\w+://|/)[\s\S]{130}")
_DATE = re.compile(r"([A-Z][a-z]+,? )?([A-Z][a-z]+\.? \d\d?|\d\d? [A-Z][a-z]+)[\d\s:,+-]+[A-Z\s\d]*")
_LETTER = re.compile(r"[^\W\d]")
_MISSING = object()


def folded(name: str) -> str:
    return name.strip().casefold()


class Fields:
    """Gives each record's text and group. `field` is `data.field`, or the only one that can be meant."""

    def __init__(self, records: Iterator[Record], path: Path, settings: DataSettings) -> None:
        self.path, self.group_field = path, settings.group_field
        sample, size = [], 0
        for record in records:
            sample.append(record)
            if len(sample) == _SAMPLED_RECORDS or (size := size + len(str(record[2]))) > _SAMPLED_CHARACTERS:
                break
        if not sample:
            raise NotText(f"{path} has no records. Give a file with text in it.")
        more = list(islice(records, 1))
        self.field = settings.field or self._only_text(sample, bool(more))
        self._records = chain(sample, more, records)

    def __iter__(self) -> Iterator[tuple[str, str | None]]:
        """A record whose text is blank or null holds no document."""
        for record in self._records:
            if type(text := record[2].get(self.field)) is not str:
                text = self._value(record, self.field, "data.field")
                if isinstance(text, list):
                    raise UserError(
                        f"{self._place(record)} has a list in {self.field!r}. "
                        "Write each document as a record with one string, joining a chat's turns as you want them read."
                    )
                if not isinstance(text, str | None):
                    raise UserError(
                        f"{self._place(record)} has no string in {self.field!r}. "
                        "Set data.field to the field that holds the text."
                    )
            if text and not text.isspace():
                yield self._cleaned(text, record), self._group(record) if self.group_field else None

    def _cleaned(self, text: str, record: Record) -> str:
        try:
            text.isascii() or text.encode()
        except UnicodeEncodeError:
            raise UserError(f"{self._place(record)} has an escape for half a character. Mend or remove it.") from None
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text

    def _group(self, record: Record) -> str | None:
        value = self._value(record, self.group_field or "", "data.group_field")
        if value is None or value != value:
            return None
        # A column of whole numbers with a gap in it is often saved as 7.0.
        return re.sub(r"^(-?\d+)\.0$", r"\1", str(value).strip()) or None

    def _value(self, record: Record, name: str, setting: str) -> Any:
        if (value := _found(record[2], name)) is _MISSING:
            known = ", ".join(dict(_leaves(record[2])))[:200] or "its fields"
            raise UserError(
                f"{self._place(record)} has no field {name!r}. Mend it, or set {setting} to one of {known}."
            )
        return value

    def _place(self, record: Record) -> str:
        return f"{self.path}, {record[0]} {record[1]},"

    def _only_text(self, sample: list[Record], has_more: bool) -> str:
        columns: dict[str, list[Any]] = {}
        for _, _, fields in sample:
            for name, value in _leaves(fields):
                columns.setdefault(name, []).append(value)
        if named := [name for name in columns if folded(name) == "text"]:
            return named[0]
        likely = [name for name, values in columns.items() if any(map(_is_prose, values)) and not _are_labels(values)]
        strings = (value for values in columns.values() for value in values if isinstance(value, str))
        if len(columns) == 1 and any(map(_LETTER.search, strings)):
            return next(iter(columns))
        # A field that is empty so far may hold the text further down.
        likely += [name for name, values in columns.items() if has_more and all(each in (None, "") for each in values)]
        if len(likely) == 1:
            return likely[0]
        cause = f"has {len(likely)} fields that may hold the text" if likely else "has no field that looks like text"
        choices = f"one of {', '.join(likely or columns)[:200]}" if columns else "the field that holds it"
        raise (UserError if likely else NotText)(f"{self._place(sample[0])} {cause}. Set data.field to {choices}.")


def _found(fields: Any, name: str) -> Any:
    """By its name in any letter case, or by a dotted path."""
    if not isinstance(fields, dict):
        return None if fields is None else _MISSING
    if name in fields:
        return fields[name]
    by_name = {folded(key): value for key, value in fields.items()}
    outer, dot, inner = name.partition(".")
    if folded(name) not in by_name and dot and folded(outer) in by_name:
        return _found(by_name[folded(outer)], inner)
    return by_name.get(folded(name), _MISSING)


def _leaves(fields: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and depth < _DEEPEST:
            yield from ((f"{name}.{inner}", leaf) for inner, leaf in _leaves(value, depth + 1))
        else:
            yield name, value


def _are_labels(values: list[Any]) -> bool:
    """Such as names or places: many, and not one as long as a sentence."""
    return len(values) >= _MANY and all(len(str(value).encode(errors="replace")) <= _LABEL_BYTES for value in values)


def _is_prose(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | dict) and depth < _DEEPEST:
        return any(_is_prose(each, depth + 1) for each in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_PROSE.search(value)) and not _DATE.fullmatch(value)
