"""Parallel coordinates in plain SVG. Plotly's own need WebGL, which takes seconds on a machine without a GPU."""

import html
from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from dashboards.charts.parameters import is_number, thinned
from flows.reports import style

_GOALS = {
    "bits_per_byte": "bits/byte<br>(lower is better)",
    "parallel_bits_per_byte": "at 4 tokens a pass<br>(lower is better)",
    "bytes_per_second": "bytes/s<br>(higher is better)",
}
# From the worst trials to the best: a name, the share of trials that are better, and a look.
_BANDS = (
    ("the rest", 1.0, {"color": style.GREY, "width": 1}),
    ("best third", 1 / 3, {"color": style.BLUE, "width": 1.3}),
    ("best tenth", 0.1, {"color": style.ORANGE, "width": 2}),
)
_NONE = -0.15


def parallel_coordinates(table: pd.DataFrame, keys: Sequence[str], goals: Sequence[str], goal: str) -> go.Figure:
    """A line for each trial. Where a setting has no effect, the line passes through "none"."""
    table = table.dropna(subset=[goal])
    ranks = table[goal].rank(method="min", ascending=goal != "bytes_per_second") - 1
    rows = thinned(table.assign(better=ranks / len(table)), goal)
    keys = [*(key for key in keys if rows[key].nunique(dropna=False) > 1), *goals]
    heights, ticks = zip(*(_axis(rows[key]) for key in keys), strict=True)
    # A gap after each trial's points lets one trace hold many lines.
    lines, places = np.column_stack([*heights, np.full(len(rows), np.nan)]), np.arange(len(keys) + 1)
    traces, floors = [], [share for _, share, _ in _BANDS[1:]]
    for (name, share, look), floor in zip(_BANDS, [*floors, 0], strict=True):
        own = ((rows["better"] < share) & (rows["better"] >= floor)).to_numpy()
        traces.append(
            go.Scatter(
                x=np.tile(places, own.sum()),
                y=lines[own].ravel(),
                text=np.repeat(rows["trial"][own], len(places)),
                hovertemplate="trial %{text}<extra></extra>",
                mode="lines",
                name=name,
                line=look,
                opacity=0.9 if len(rows) < 50 else 0.5,
            )
        )
    x, y, text = zip(*((place, at, f"{mark} ") for place, own in enumerate(ticks) for at, mark in own), strict=True)
    marks = {"mode": "text", "textposition": "top left", "textfont": {"weight": "bold"}, "cliponaxis": False}
    traces.append(go.Scatter(x=x, y=y, text=text, showlegend=False, hoverinfo="skip", **marks))
    titles = [_GOALS.get(key) or html.escape(style.short_title(key)) for key in keys]
    axis = {"tickvals": places[:-1], "ticktext": titles, "showgrid": True, "gridcolor": style.GREY, "zeroline": False}
    return style.finished(
        go.Figure(traces), "", "", 380, xaxis=axis | {"range": [-0.5, len(keys) - 0.5]}, yaxis_visible=False
    )


def _axis(column: pd.Series) -> tuple[NDArray[np.float64], list[tuple[float, str]]]:
    """Each trial's height from 0 to 1, and the heights and texts of the ticks."""
    if not is_number(column):
        codes, names = pd.factorize(column.astype(object).fillna("none").astype(str), sort=True)
        top = max(1, len(names) - 1)
        return codes / top, [(code / top, html.escape(name)) for code, name in enumerate(names)]
    low, span = column.min(), column.max() - column.min() or 1
    even = np.linspace(low, column.max(), 5)
    marks = sorted(set(even.round() if (column.dropna() % 1 == 0).all() else even))
    ticks = [((mark - low) / span, f"{mark:,.0f}" if mark >= 100 else f"{mark:.3g}") for mark in marks]
    return ((column - low) / span).fillna(_NONE).to_numpy(), ticks + [(_NONE, "none")] * bool(column.isna().any())
