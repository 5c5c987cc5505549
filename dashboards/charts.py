"""Charts, as pure functions of trials."""

import html
from collections.abc import Sequence

import plotly.graph_objects as go

from sweeps import selection
from sweeps.trial import Trial

# Okabe and Ito's colours, which colour-blind readers can tell apart. The symbols repeat the distinction.
_MODES = {"single": ("#0072B2", "square"), "exact": ("#009E73", "diamond"), "threshold": ("#E69F00", "circle")}
_GREY = "#888888"


def trade_off(trials: Sequence[Trial], chosen: Trial) -> go.Figure:
    """Speed against quality, with the front, the baseline and the `chosen` trial marked."""
    tried = selection.comparable(trials)
    figure = go.Figure(
        _points(selection.front(trials), "front", mode="lines", line={"color": _GREY, "dash": "dot", "shape": "hv"})
    )
    for mode, (colour, symbol) in _MODES.items():
        of_mode = [trial for trial in tried if trial.decoded.decode["mode"] == mode]
        figure.add_trace(_points(of_mode, mode, marker={"color": colour, "symbol": symbol, "size": 12}))
    baselines = [trial for trial in selection.comparable(trials, baselines=True) if trial.baseline]
    figure.add_trace(
        _points(baselines, "autoregressive baseline", marker={"color": "#CC79A7", "symbol": "x", "size": 12})
    )
    ring = {"color": "#D55E00", "symbol": "circle-open", "size": 26, "line": {"width": 2}}
    figure.add_trace(_points([chosen], "fastest within budget", marker=ring))
    return figure.update_layout(
        xaxis_title="Bits per byte (lower is better)",
        yaxis={"title": "Bytes per second (higher is better)", "rangemode": "tozero"},
        legend={"orientation": "h", "y": 1.1},
        margin={"t": 30},
        height=460,
    )


def _points(trials: Sequence[Trial], name: str, mode: str = "markers", **style: object) -> go.Scatter:
    return go.Scatter(
        x=[trial.decoded.bits_per_byte for trial in trials],
        y=[trial.decoded.bytes_per_second for trial in trials],
        text=[html.escape(f"trial {trial.number}: {trial.label}") for trial in trials],
        hovertemplate="%{text}<br>%{x:.3f} bits/byte<br>%{y:,.0f} bytes/s<extra></extra>",
        name=name,
        mode=mode,
        **style,
    )
