"""The one exception that is the user's to fix."""

import difflib
from collections.abc import Iterable

_NAMED = 12


class UserError(ValueError):
    """A mistake in input or settings. The message names the cause and the fix."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of `known`, or some of them if none is close."""
    names = list(known)
    if closest := difflib.get_close_matches(word, names, n=1, cutoff=0 if len(names) == 1 else 0.5):
        return f"Did you mean {closest[0]}?"
    return f"There are {', '.join(names[:_NAMED])}{' and more' * (len(names) > _NAMED)}." if names else ""


def first_line(error: BaseException) -> str:
    """Of a library's message, which may run to a page."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
