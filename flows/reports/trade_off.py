"""Speed against quality, as a pure function of trials."""

import html
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import plotly.graph_objects as go

from card.settings import MODES
from flows.reports import style
from sweeps import selection
from sweeps.comparison import quality_difference, speed_interval
from sweeps.trial import Trial

MODE = "decode.mode"
# Past this many trials, one point stands for those that would lie beneath it, in a grid of so many cells.
_MOST_POINTS, _COLUMNS, _ROWS = 600, 60, 30


@dataclass(frozen=True)
class Landscape:
    """What the chart needs of one study's trials on one hardware, by default the latest. It is worked out once."""

    study: str
    trials: Sequence[Trial]
    hardware: str | None = None

    @cached_property
    def tried(self) -> list[Trial]:
        return selection.comparable(self.trials, hardware=self.hardware)

    @cached_property
    def baselines(self) -> list[Trial]:
        return selection.comparable_baselines(self.trials, self.hardware)

    @cached_property
    def front(self) -> list[Trial]:
        return selection.front(self.trials, hardware=self.hardware)

    @cached_property
    def drawn(self) -> list[Trial]:
        if len(self.tried) <= _MOST_POINTS:
            return self.tried
        places = [(trial.decoded.bits_per_byte, trial.decoded.bytes_per_second) for trial in self.tried]
        width, height = (max(axis) - min(axis) or 1 for axis in zip(*places, strict=True))
        cells = {
            (int(_COLUMNS * x / width), int(_ROWS * y / height), trial.decoded.decode["mode"]): trial
            for (x, y), trial in zip(places, self.tried, strict=True)
        }
        return list({trial.number: trial for trial in (*cells.values(), *self.front)}.values())

    @cached_property
    def intervals(self) -> dict[str, Any]:
        """95% error bars of the front and the baselines. Those of quality are for its gap to the best trial's."""
        best, shown = self.front[0].decoded, [trial.decoded for trial in (*self.front, *self.baselines)]
        gaps = [quality_difference([each.quality], [best.quality], same_checkpoint=True) for each in shown]
        across = [(best.bits_per_byte * (g.change - g.low), best.bits_per_byte * (g.high - g.change)) for g in gaps]
        speeds = [(each.bytes_per_second, *speed_interval(each)) for each in shown]
        return {"error_x": _bars(across), "error_y": _bars([(own - low, high - own) for own, low, high in speeds])}

    def mismatch(self, other: Landscape) -> str | None:
        """Why `other` cannot share this chart, if it cannot."""
        if not other.front:
            return "it has no finished decoding trial"
        ours, theirs = self.front[0].decoded, other.front[0].decoded
        if ours.timing.hardware != theirs.timing.hardware:
            return f"it was timed on {theirs.timing.hardware}, not {ours.timing.hardware}"
        if ours.timing.batch_size != theirs.timing.batch_size:
            return f"it was timed at batch size {theirs.timing.batch_size}, not {ours.timing.batch_size}"
        return "it was scored on other passages" if ours.quality.bytes != theirs.quality.bytes else None


def chart(
    own: Landscape,
    chosen: Trial | None,
    limit: float,
    promoted: Mapping[str, Trial],
    colour_by: str = MODE,
    overlays: Sequence[Landscape] = (),
    clicked: tuple[str, Trial] | None = None,
) -> go.Figure:
    """`limit` is the most bits per byte in the budget. Each point's `customdata` is its study and its number."""
    name, hidden = own.study, {"hoverinfo": "skip", "hovertemplate": None}
    steps = {"dash": "dot", "shape": "hv", "width": 1.5}
    traces = [
        _points(name, own.front, "front", mode="lines", line=steps | {"color": style.GREY}, **hidden),
        _points(name, [*own.front, *own.baselines], "", marker={"opacity": 0}, showlegend=False)
        | own.intervals
        | hidden,
    ]
    if chosen:
        ring = {"color": style.RED, "symbol": "circle-open", "size": 28, "line": {"width": 2.5}}
        traces.append(_points(name, [chosen], "recommended", marker=ring, zorder=1))
    for alias, trial in promoted.items():
        star = {"color": style.GREY, "symbol": "star-open", "size": 24, "line": {"width": 1.5}}
        traces.append(_points(name, [trial], f"promoted: {alias}", marker=star))
    if clicked:
        frame = {"color": style.SKY, "symbol": "square-open", "size": 22, "line": {"width": 2.5}}
        traces.append(_points(clicked[0], [clicked[1]], f"trial {clicked[1].number}", marker=frame, zorder=1))
    for other, colour in zip(overlays, cycle((style.SKY, style.RED, style.GREY))):
        group, marker = {"legendgroup": other.study}, {"color": colour, "symbol": "triangle-up-open", "size": 9}
        line = {"mode": "lines", "line": steps | {"color": colour}, "showlegend": False}
        traces.append(_points(other.study, other.front, other.study, **line, **group, **hidden))
        traces.append(_points(other.study, other.drawn, other.study, marker=marker, **group))
    if own.baselines:
        cross = {"color": style.PINK, "symbol": "x", "size": 11}
        traces.append(_points(name, own.baselines, "autoregressive baseline", marker=cross))
    traces += _coloured(own, colour_by)
    budget = {"type": "line", "x0": limit, "x1": limit, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    budget |= {"line": {"color": style.RED, "width": 1, "dash": "dash"}, "name": "budget", "showlegend": True}
    # A generous budget would otherwise stretch the axis far past the trials.
    inside = limit <= max(trial.decoded.bits_per_byte for trial in own.drawn)
    return style.finished(
        go.Figure(traces),
        style.AXES["bits_per_byte"],
        style.AXES["bytes_per_second"],
        height=480,
        shapes=[budget] * inside,
        yaxis_rangemode="tozero",
        hovermode="closest",
        uirevision=name,
    )


def setting_of(trial: Trial, key: str) -> Any:
    return trial.decoded.decode["mode"] if key == MODE else trial.settings.get(key)


def _coloured(own: Landscape, key: str) -> list[dict[str, Any]]:
    groups: dict[Any, list[Trial]] = defaultdict(list)
    for trial in own.drawn:
        groups[setting_of(trial, key)].append(trial)
    size, title = 11 if len(own.drawn) < 100 else 7, style.short_title(key)
    traces, without = [], groups.pop(None, [])
    if without:
        traces.append(_points(own.study, without, f"no {title}", marker={"color": style.GREY, "size": size}))
    if groups and all(type(value) in (int, float) for value in groups):
        trials = [trial for group in groups.values() for trial in group]
        scale = {"colorscale": style.SCALE, "colorbar": {"title": {"text": html.escape(title)}, "thickness": 12}}
        marker = {"color": [setting_of(trial, key) for trial in trials], "size": size, **scale}
        return [*traces, _points(own.study, trials, title, marker=marker, showlegend=False)]
    values = MODES if key == MODE else sorted(groups, key=str)
    for value, colour, symbol in zip(values, cycle(style.COLOURS), cycle(style.SYMBOLS)):
        if value in groups:
            marker = {"color": colour, "symbol": symbol, "size": size}
            traces.append(_points(own.study, groups[value], str(value), marker=marker))
    return traces


def _points(study: str, trials: Sequence[Trial], name: str, **more: Any) -> dict[str, Any]:
    return {
        "type": "scatter",
        "x": [trial.decoded.bits_per_byte for trial in trials],
        "y": [trial.decoded.bytes_per_second for trial in trials],
        "customdata": [f"{study}/{trial.number}" for trial in trials],
        "text": [
            html.escape(f"trial {each.number}: {each.label}") + " (loops)" * each.decoded.samples.loops
            for each in trials
        ],
        "hovertemplate": "%{text}<br>%{x:.3f} bits/byte<br>%{y:,.0f} bytes/s<extra></extra>",
        "name": html.escape(name),
        "mode": "markers",
        "unselected": {"marker": {"opacity": more.get("marker", {}).get("opacity", 1)}},
    } | more


def _bars(spans: Sequence[tuple[float, float]]) -> dict[str, Any]:
    below, above = zip(*spans, strict=True)
    return {"array": above, "arrayminus": below, "symmetric": False, "color": style.GREY, "thickness": 1, "width": 2}
