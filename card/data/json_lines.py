"""JSON Lines: a document in one field of each record."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from card.errors import UserError

SUFFIXES = {".jsonl", ".ndjson"}


def documents_in(content: str, path: Path, field: str | None) -> Iterator[str]:
    """Blank lines, and records whose text is blank or null, hold no document."""
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number},"
        record = _record(line, place)
        field = field or _only_text_field(record, place)
        if (
            key := field if field in record else {name.casefold(): name for name in record}.get(field.casefold())
        ) is None:
            raise UserError(f"{place} has no field {field!r}. Set data.field to one of {', '.join(record)[:200]}.")
        if not isinstance(text := record[key], str | None):
            raise UserError(f"{place} has no string in {key!r}. Set data.field to the field that holds the text.")
        if text and text.strip():
            yield text


def _record(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        # An escape may spell half of a character.
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", None) or getattr(error, "reason", error)
        raise UserError(f"{place} is not valid JSON: {cause}. Write one whole object on each line.") from None
    if not isinstance(record, dict):
        raise UserError(f'{place} is not a JSON object. Write each line as {{"text": "…"}}.')
    return record


def _only_text_field(record: dict[str, Any], place: str) -> str:
    # A null here may be the text in later records.
    strings = [name for name, value in record.items() if isinstance(value, str | None)]
    if len(likely := [name for name in record if name.casefold() == "text"] or strings) != 1:
        choices = f"one of {', '.join(strings)[:200]}" if strings else "the field that holds the text"
        raise UserError(f"{place} has {len(strings)} fields that may hold the text. Set data.field to {choices}.")
    return likely[0]
