"""Every contender's decoders on one chart of speed against quality."""

import html
from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import mean

import plotly.graph_objects as go

from flows.reports import style
from flows.reports.standings import decoder_of
from flows.workspace.comparisons import Standing
from sweeps.trial import Trial


def decoders(timed: Mapping[str, Sequence[Trial]]) -> go.Figure:
    figure = go.Figure()
    for (name, trials), colour, symbol in zip(timed.items(), cycle(style.COLOURS), cycle(style.SYMBOLS)):
        ordered = sorted(trials, key=lambda trial: (trial.decoded.bits_per_byte, trial.decoded.bytes_per_second))
        figure.add_scatter(
            x=[trial.decoded.bits_per_byte for trial in ordered],
            y=[trial.decoded.bytes_per_second for trial in ordered],
            text=[html.escape(f"{name}: {decoder_of(trial)}") for trial in ordered],
            hovertemplate="%{text}<br>%{x:.3f} bits/byte<br>%{y:,.0f} bytes/s<extra></extra>",
            name=html.escape(name),
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 12},
        )
    # A decoder without a cache is tens of times slower than one with.
    figure.update_yaxes(type="log", minorloglabels="complete")
    return style.finished(figure, style.AXES["bits_per_byte"], style.AXES["bytes_per_second"], 440)


def trainings(standings: Sequence[Standing]) -> go.Figure:
    """For a comparison that timed no decoder: a point for each seed."""
    figure = go.Figure()
    for each, colour, symbol in zip(standings, cycle(style.COLOURS), cycle(style.SYMBOLS)):
        name = html.escape(each.contender) + " (bound)" * each.bound
        figure.add_scatter(
            x=each.bits_per_byte,
            y=each.train_seconds,
            hovertemplate=f"{name}<br>%{{x:.3f}} bits/byte; mean {mean(each.bits_per_byte):.3f}<extra></extra>",
            name=name,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 12},
        )
    return style.finished(figure, style.AXES["bits_per_byte"], "Seconds of training", 440, yaxis_rangemode="tozero")
