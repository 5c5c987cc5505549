"""What is served, and how it is doing."""

import time
from collections import deque
from contextlib import suppress
from itertools import pairwise

import pandas as pd
import streamlit as st

from dashboards import widgets
from dashboards.charts import curves
from dashboards.client import Client, Refused, Unreachable
from dashboards.traffic import Reading, traffic
from dashboards.views.served import served_models
from sweeps.trial import label

_EVERY_SECONDS, _SPAN_SECONDS, _MEAN_SECONDS = 2, 120, 10
_CHARTS = {
    "tokens_per_second": "Tokens per second (higher is better)",
    "first_token_ms": "Time to first token, ms (lower is better)",
    "tokens_per_forward": "Tokens per pass (higher is better)",
}


def show() -> None:
    widgets.heading("Endpoint", "What is being served, and its traffic since you opened this page.")
    _show_live()


@st.fragment(run_every=_EVERY_SECONDS)
def _show_live() -> None:
    client = Client()
    readings: deque[Reading] = st.session_state.setdefault("readings", deque())
    if not (models := served_models(client)):
        readings.clear()
        return
    with suppress(Refused, Unreachable):
        readings.append(Reading(time.monotonic(), client.samples()))
    while readings and readings[0].time < time.monotonic() - _SPAN_SECONDS:
        readings.popleft()
    for model in models:
        if model["load_error"]:
            widgets.say(f"{model['id']} is still its earlier model. {model['load_error']}", "caution")
    if readings:
        _show_traffic(list(readings))
    st.subheader("Served models", anchor=False)
    widgets.say(f"At {client.url}/v1")
    rows = [
        {
            "model": each["id"],
            "objective": each["objective"],
            "decoding": _decoding(each["decode"]),
            "context, tokens": each["max_model_len"],
            "fingerprint": each["system_fingerprint"],
        }
        for each in models
    ]
    widgets.table(pd.DataFrame(rows), "served")


def _decoding(decode: dict[str, object]) -> str:
    names = ["mode", *["threshold", "block_size", "max_steps"] * (decode["mode"] == "threshold")]
    return label({f"decode.{name}": decode[name] for name in names})


def _show_traffic(readings: list[Reading]) -> None:
    now = readings[-1]
    start = next(each for each in readings if each.time >= now.time - _MEAN_SECONDS)
    recent, window = traffic(start, now) if start is not now else None, f"Mean over the last {_MEAN_SECONDS} seconds."

    def shown(name: str, layout: str) -> str:
        return "–" if (value := recent and getattr(recent, name)) is None else layout.format(value)

    widgets.figures(
        {
            "Tokens/s": (shown("tokens_per_second", "{:,.0f}"), f"Over all requests. {window}"),
            "Requests/s": (shown("requests_per_second", "{:,.1f}"), window),
            "First token": (shown("first_token_ms", "{:,.0f} ms"), f"From a request's arrival. {window}"),
            "Whole request": (shown("request_ms", "{:,.0f} ms"), window),
            "Tokens/pass": (shown("tokens_per_forward", "{:.2f}"), widgets.TERMS["tokens_per_forward"]),
            "Running, waiting": (
                f"{now.total('card_running'):.0f}, {now.total('card_queue'):.0f}",
                "Texts being made now, and in the queue.",
            ),
            "Replicas": (str(now.count("card_running")), "Copies of the endpoint that share the load."),
        }
    )
    ages, steps = [now.time - each.time for each in readings[1:]], [traffic(*pair) for pair in pairwise(readings)]
    for column, (name, title) in zip(st.columns(len(_CHARTS)), _CHARTS.items(), strict=True):
        with column:
            widgets.plot(curves.live(ages, [getattr(each, name) for each in steps], title, _SPAN_SECONDS), name)
