"""JSON Lines, or one JSON array, as records."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from card.data.reading.fields import Record
from card.data.reading.text_files import NotText, joined, lines, unpacked_name
from card.errors import UserError
from card.settings import DataSettings

# A tab that was typed into a string is text.
_decode = json.JSONDecoder(strict=False).decode


def records(path: Path, settings: DataSettings) -> Iterator[Record]:
    source, begun = lines(path, settings.encoding), False
    for number, line in enumerate(source, 1):
        if not line or line.isspace():
            continue
        if not begun and line.lstrip().startswith("["):
            rest = chain(["\n" * (number - 1), line], ("\n" + each for each in source))
            for place, item in enumerate(_parsed(joined(rest, path), path, 0), 1):
                yield "record", place, _as_record(item, f"{path}, record {place},")
            return
        try:
            item = _parsed(line, path, number - 1)
        except UserError:
            if begun or unpacked_name(path).suffix.lower() != ".json":
                raise
            raise NotText(f"{path} is not a list of records. To read it as it stands, set data.format=text.") from None
        begun = True
        yield "line", number, item if type(item) is dict else _as_record(item, f"{path}, line {number},")


def _parsed(text: str, path: Path, lines_before: int) -> Any:
    try:
        return _decode(text)
    except (ValueError, RecursionError) as error:
        line, cause = lines_before + getattr(error, "lineno", 1), getattr(error, "msg", "it is too deep or too long")
        raise UserError(
            f"{path}, line {line}, is not valid JSON: {cause}. "
            "Write one whole object on each line; or, if it is plain text, set data.format=text."
        ) from None


def _as_record(item: Any, place: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise UserError(f'{place} is not a JSON object. Write each record as {{"text": "…"}}, or set data.format=text.')
    return item
