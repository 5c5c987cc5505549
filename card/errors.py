"""The one exception that is the user's to fix."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in input or settings. The message names the cause and the fix."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`."""
    closest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f"Did you mean {closest[0]}?" if closest else ""


def first_line(error: BaseException) -> str:
    """Of a library's message, which may run to a page."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
