"""Markdown tables, printed a row at a time because a row can take minutes."""

from collections.abc import Sequence
from statistics import median


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def spread(values: Sequence[float], layout: str = ".3f") -> str:
    """The median, and the range if there is more than one value."""
    extent = f" ({min(values):{layout}}–{max(values):{layout}})" if len(values) > 1 else ""
    return f"{median(values):{layout}}{extent}"
