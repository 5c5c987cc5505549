"""What a command prints."""

import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Report:
    """`fields` under `--json`, and `text` otherwise."""

    fields: dict[str, Any]
    text: str


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric_from: int | None = None) -> str:
    """Cells are shown as given. Columns from `numeric_from` on are set flush right."""
    first = len(headers) if numeric_from is None else numeric_from
    alignment = ["left"] * first + ["right"] * (len(headers) - first)
    return tabulate(list(rows), headers, disable_numparse=True, colalign=alignment)


def at_most(bound: object) -> str:
    """What goes before a figure that is a bound."""
    return "≤" if bound else ""


def printable(text: str) -> str:
    """Generated text without the control characters that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text)


def next_command(args: Namespace, *words: str) -> str:
    """A command to paste, in the same workspace."""
    return shlex.join(["card", *words, *(["--workspace", str(args.workspace)] if args.workspace else [])])
