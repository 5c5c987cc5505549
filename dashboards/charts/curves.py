"""Figures over time: of trainings, and of an endpoint."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle

import plotly.graph_objects as go

from card.training.metrics_log import Progress
from flows.reports import style

ALONG = {"step": "Optimizer steps", "tokens": "Tokens trained on", "seconds": "Training time, seconds"}
_FIGURES = {
    "loss": "Training loss, nats a token (lower is better)",
    "tokens_per_second": "Tokens per second (higher is better)",
}


def training(curves: Mapping[str, Sequence[Progress]], along: str, figure: str) -> go.Figure:
    looks = zip(cycle(style.COLOURS), cycle(("solid", "dash", "dot", "dashdot", "longdash")))
    lines = [
        go.Scatter(
            x=[getattr(point, along) for point in curve],
            y=[getattr(point, figure) for point in curve],
            name=html.escape(name),
            mode="lines" if len(curve) > 3 else "lines+markers",
            line={"color": colour, "dash": dash, "width": 1.8},
        )
        for (name, curve), (colour, dash) in zip(curves.items(), looks, strict=False)
    ]
    start = "normal" if figure == "loss" else "tozero"
    return style.finished(go.Figure(lines), ALONG[along], _FIGURES[figure], 380, showlegend=True, yaxis_rangemode=start)


def live(ages: Sequence[float], values: Sequence[float | None], title: str, span: float) -> go.Figure:
    line = go.Scatter(
        x=[-age for age in ages], y=values, mode="lines+markers", line={"color": style.BLUE}, marker={"size": 4}
    )
    top = 1.1 * max(filter(None, values), default=1)
    return style.finished(
        go.Figure(line),
        "Time, seconds (0 is now)",
        title.replace(" (", "<br>("),
        280,
        xaxis_range=[-span, 1],
        yaxis_range=[0, top],
    )
