"""Controls whose values live in the URL, so that a view can be reloaded and shared."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any
from urllib.parse import urlencode

import streamlit as st


def begin(page: str) -> None:
    """Call before a page is drawn. One that has just been opened takes its values from the URL."""
    state = st.session_state
    state["arrived"], state["page"], state["address"] = state.get("page") != page, page, {}


def publish() -> None:
    """Call after. `st.query_params` would add a step to the browser's history for each value, and break Back."""
    query = json.dumps("?" + urlencode(st.session_state["address"]) if st.session_state["address"] else "")
    script = f"<script>history.replaceState(history.state, '', location.pathname + {query})</script>"
    st.html(script, unsafe_allow_javascript=True)


def asked(key: str) -> str | None:
    """What the URL said, if the page has just been opened."""
    return st.query_params.get(key) if st.session_state["arrived"] else None


def bound[T](key: str, default: T, parse: Callable[[str], T]) -> T:
    """Call before the widget with this `key`. `parse` raises ValueError for what the widget cannot hold.

    Defaults are published too: a link must mean the same when a later study has become the default.
    """
    state = st.session_state
    text, value = asked(key) if state["arrived"] or key not in state else _spelled(state[key]), default
    with suppress(ValueError):
        value = default if text is None else parse(text)
    state[key] = value
    if spelled := _spelled(value):
        state["address"][key] = spelled
    return value


def one_of(key: str, options: Sequence[str], default: str | None = None) -> str:
    return bound(key, default or options[0], lambda text: options[options.index(text)])


def some_of(key: str, options: Sequence[str], default: Sequence[str] = ()) -> list[str]:
    return bound(key, list(default), lambda text: [each for each in dict.fromkeys(text.split(",")) if each in options])


def number[T](key: str, default: T, least: float, most: float) -> T:
    def parse(text: str) -> Any:
        if not isfinite(value := float(text)) or not least <= value <= most:
            raise ValueError
        return int(value) if isinstance(default, int) else value

    return bound(key, default, parse)


def _spelled(value: Any) -> Any:
    if value in (None, "", []):
        return None
    return ",".join(value) if isinstance(value, list) else f"{value:.10g}" if isinstance(value, float) else str(value)
