"""Controls whose values live in the URL, so that a view can be reloaded and shared."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, TypeVar

import streamlit as st

T = TypeVar("T")


def bound(key: str, default: T, parse: Callable[[str], T]) -> T:
    """Call before the widget with this `key`. `parse` raises ValueError for what the widget cannot hold.

    Defaults are written too: a link must mean the same when a later study has become the default.
    """
    state, given = st.session_state, st.query_params.get(key)
    # The URL wins when it has changed, as by the Back button, or the widget is new.
    follows_url = key not in state or (given is not None and given != state.get(f"written {key}"))
    text, value = given if follows_url else _spelled(state[key]), default
    with suppress(ValueError):
        value = default if text is None else parse(text)
    state[key], state[f"written {key}"] = value, _spelled(value)
    if given != _spelled(value):
        st.query_params.pop(key, None) if _spelled(value) is None else st.query_params.update({key: _spelled(value)})
    return value


def one_of(key: str, options: Sequence[str], default: str | None = None) -> str:
    return bound(key, default or options[0], lambda text: options[options.index(text)])


def some_of(key: str, options: Sequence[str], default: Sequence[str] = ()) -> list[str]:
    return bound(key, list(default), lambda text: [each for each in dict.fromkeys(text.split(",")) if each in options])


def number(key: str, default: T, least: float, most: float) -> T:
    def parse(text: str) -> Any:
        if not isfinite(value := float(text)) or not least <= value <= most:
            raise ValueError
        return int(value) if isinstance(default, int) else value

    return bound(key, default, parse)


def _spelled(value: Any) -> Any:
    if value in (None, "", []):
        return None
    return ",".join(value) if isinstance(value, list) else f"{value:.10g}" if isinstance(value, float) else str(value)
