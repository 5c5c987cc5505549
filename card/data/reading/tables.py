"""CSV and its kin, as records. The header gives the separator, and may stand below a title."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from card.data.reading.fields import Record, folded
from card.data.reading.text_files import MAX_RECORD_CHARACTERS, lines
from card.errors import UserError
from card.settings import DataSettings

_SEPARATORS, _NO_SEPARATOR = ",\t;|", "\x1f"
_SAMPLED_LINES, _TITLE_ROWS, _USUAL_SHARE = 500, 30, 0.6
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")
# A number, or a sentence.
_DATA_CELL = re.compile(rf"{_NUMBER.pattern}|(\S+\s+){{5}}.*|.{{60,}}", re.DOTALL)
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_line: int
    header: list[str]


def records(path: Path, settings: DataSettings) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    source = (line + "\n" for line in lines(path, settings.encoding))
    sample = list(islice(source, _SAMPLED_LINES))
    separators = {"tab": "\t", "\\t": "\t"}.get(settings.separator or "", settings.separator) or _SEPARATORS
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        separators, sample[0] = hint[1], "\n"
    if not (layout := _layout(path, sample, separators, settings)):
        return
    by_place, header = _by_place(settings), layout.header
    headed = _heads_numbers(layout, _rows(sample, _dialect(layout.separator, settings), path))
    names = [str(place + 1) for place in range(len(header))] if by_place else _names(path, layout, headed, settings)
    spaced = not by_place and len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name)
    options = _dialect(layout.separator, settings) | {"strict": True, "skipinitialspace": spaced}
    body = islice(chain(sample, source), layout.header_line - 1, None)
    rows = _rows(body, options, path, layout.header_line)
    # Joined files repeat their header.
    repeated, short = next(rows)[1] if headed or not by_place else None, 0
    for number, cells in rows:
        if (len(cells) > len(names) and "".join(cells[len(names) :]).strip()) or short + len(cells) - 1 == len(names):
            raise UserError(
                f"{path}, line {number}, has {len(cells)} cell(s), where line {layout.header_line} has {len(names)}. "
                f"Put quotes around text that holds a line break or {layout.separator!r}, or set data.separator."
            )
        # A row may leave out its last, empty cells. Two that make up one row are a line break without quotes.
        short = len(cells) * (len(cells) < len(names))
        if layout.separator == "\t" and settings.quotes is None and _swallows_rows(cells):
            raise UserError(
                f"{path}, line {number}, opens a quote around what look like further rows. "
                "If this file's quotes are only text, set data.quotes=false; otherwise set data.quotes=true."
            )
        if cells != repeated:
            yield "line", number, dict(zip(names, cells, strict=False))


def _by_place(settings: DataSettings) -> bool:
    """Places count from 1, so 0 is a name, which pandas gives."""
    return re.fullmatch(r"[1-9]\d*", settings.field or "") is not None


def _heads_numbers(layout: _Layout, rows: Iterable[Row]) -> bool:
    """Whether a name, or an index's blank, stands over a column of numbers, which proves its row a header."""
    below = [cells for number, cells in rows if number > layout.header_line]
    return len(below) > 1 and any(
        (name or not place)
        and not _NUMBER.fullmatch(name)
        and all(_NUMBER.fullmatch("".join(cells[place : place + 1])) for cells in below)
        for place, name in enumerate(layout.header)
    )


def _swallows_rows(cells: list[str]) -> bool:
    """Whether its lines each have a row's tabs, as when two stray quotes happen to pair up."""
    if "\n" not in (text := "\t".join(cells)) or len(cells) < 2:
        return False
    return all(line.count("\t") == len(cells) - 1 and not line.startswith("\t") for line in text.split("\n"))


def _dialect(separator: str, settings: DataSettings) -> dict[str, Any]:
    return {"delimiter": separator, "quoting": csv.QUOTE_NONE if settings.quotes is False else csv.QUOTE_MINIMAL}


def _rows(source: Iterable[str], options: dict[str, Any], path: Path, first_line: int = 1) -> Iterator[Row]:
    """Those that are not blank, each with the line on which it starts."""
    reader, number = csv.reader(source, **options), first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}, has a quote that does not close its cell ({error}). "
            "Double the quotes inside a quoted cell; or, if this file's quotes are only text, set data.quotes=false."
        ) from None


def _layout(path: Path, sample: list[str], separators: str, settings: DataSettings) -> _Layout | None:
    parsed = {each: list(_rows(sample, _dialect(each, settings), path)) for each in (_NO_SEPARATOR, *separators)}
    wanted = folded(settings.field or "text")
    naming = [
        _Layout(separator, number, cells)
        for separator, rows in parsed.items()
        for number, cells in rows[:_TITLE_ROWS]
        if not _by_place(settings) and wanted in map(folded, cells)
    ]
    usual = _usual_layout(parsed, _by_place(settings))
    named = min(naming, key=lambda layout: (layout.header_line, -len(layout.header)), default=None)
    # Below a header, `text` is only a value, such as a record's type.
    if named and usual and usual.header_line < named.header_line and usual.separator == named.separator:
        place = [*map(folded, named.header)].index(wanted)
        column = [folded("".join(cells[place : place + 1])) for _, cells in parsed[named.separator]]
        is_value = any(map(_DATA_CELL.fullmatch, named.header)) or column.count(wanted) > 1
        return usual if is_value and not settings.field else named
    return named or usual


def _usual_layout(parsed: dict[str, list[Row]], headerless: bool) -> _Layout | None:
    """The separator that gives most rows one width, and the first row that fills most of the columns in use."""
    found = []
    for separator, rows in parsed.items():
        for width, count in Counter(len(cells) for _, cells in rows).most_common(1):
            wide = [row for row in rows if len(row[1]) >= width]
            # An index column has no name.
            filled = [1 + sum(map(bool, cells[1:])) for _, cells in wide]
            header = next(row for row, own in zip(wide, filled, strict=True) if headerless or 2 * own > max(filled))
            if width > 1 and count >= _USUAL_SHARE * len(rows):
                found.append((-header[0], count / len(rows), _Layout(separator, *header)))
    if found:
        return max(found, key=lambda each: each[:2])[2]
    # One column, or rows so ragged that they will be refused.
    firsts = [_Layout(separator, *rows[0]) for separator, rows in parsed.items() if rows]
    return max(firsts, key=lambda layout: len(layout.header), default=None)


def _names(path: Path, layout: _Layout, headed: bool, settings: DataSettings) -> list[str]:
    names, place = [name.strip() for name in layout.header], f"{path}, line {layout.header_line},"
    counts, wanted = Counter(map(folded, names)), folded(settings.field or "text")
    if counts[wanted] > 1:
        raise UserError(f"{place} has two columns named {wanted!r}. Rename one.")
    if not (counts[wanted] or headed) and any(map(_DATA_CELL.fullmatch, names)):
        raise UserError(
            f"{place} does not look like a header. Set data.field to the name of the text's column; or, "
            "if there is no header, to its number, from 1. If the file is plain text, set data.format=text."
        )
    return [name if name and counts[folded(name)] == 1 else f"{name}({n})" for n, name in enumerate(names, 1)]
