"""How the settings bear on quality and speed. Tables are as `flows.export.rows` makes them."""

import html
from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pandas.api.types import is_float_dtype, is_integer_dtype

from flows.reports import style
from sweeps.space import SELECTORS

TAIL_FACTOR, THRESHOLD = "objective.tail_factor", "decode.threshold"
GOAL_NAMES = {
    "bits_per_byte": "quality",
    "parallel_bits_per_byte": "quality at 4 tokens a pass",
    "relative_speed": "speed",
}
MOST_POINTS = 250
_MOST_ROWS = 8


def importance_bars(goals: Mapping[str, Mapping[str, float]]) -> go.Figure:
    keys = sorted(next(iter(goals.values())), key=lambda key: sum(shares.get(key, 0) for shares in goals.values()))
    bars = [
        go.Bar(
            x=[100 * shares.get(key, 0) for key in keys],
            y=[html.escape(style.short_title(key)) for key in keys],
            name=f"for {GOAL_NAMES[goal]}",
            orientation="h",
            marker={"color": colour, "pattern": {"shape": pattern, "solidity": 0.75}},
            hovertemplate="%{y}: %{x:.0f}%<extra></extra>",
        )
        for (goal, shares), colour, pattern in zip(goals.items(), (style.BLUE, style.ORANGE), ("", "/"), strict=True)
    ]
    return style.finished(go.Figure(bars), "Importance, % (higher matters more)", "", max(300, 90 + 44 * len(keys)))


def thinned(table: pd.DataFrame, goal: str) -> pd.DataFrame:
    """The best few, and an even spread of the rest."""
    if len(table) <= MOST_POINTS:
        return table
    best = table.sort_values(goal, ascending=goal != "bytes_per_second").head(MOST_POINTS // 10)
    return pd.concat([table.drop(best.index).sample(MOST_POINTS - len(best), random_state=0), best])


def slice_of(table: pd.DataFrame, key: str, goal: str, log: bool) -> go.Figure:
    rows = thinned(table.dropna(subset=[key, goal]), goal)
    points = go.Scatter(
        x=rows[key] if is_number(rows[key]) else rows[key].astype(str).map(html.escape),
        y=rows[goal],
        text=rows["trial"],
        showlegend=False,
        mode="markers",
        marker={"color": style.BLUE, "size": 9 if len(rows) < 100 else 5},
        hovertemplate="trial %{text}<br>%{x}<br>%{y:,.4~r}<extra></extra>",
    )
    axis = {"type": "log", **_log_ticks(rows[key])} if log else {}
    figure, without = go.Figure(points), table.loc[table[key].isna(), goal]
    if without.notna().any():
        row = table.loc[without.idxmax() if goal == "bytes_per_second" else without.idxmin()]
        line = {"color": style.ORANGE, "dash": "dash", "width": 1.5}
        kind = next((row[each] for each in reversed(SELECTORS) if isinstance(row.get(each), str)), "trial")
        name = html.escape(f"best {kind}, which has no {style.short_title(key)}")
        figure.add_scatter(x=[min(points.x), max(points.x)], y=[row[goal]] * 2, mode="lines", line=line, name=name)
    title = style.AXES[goal].replace(" (", "<br>(")
    return style.finished(figure, html.escape(style.setting_title(key)), title, 300, xaxis=axis)


def heat_map(table: pd.DataFrame, goal: str) -> go.Figure:
    """Each cell is the median of the trials with that τ, on checkpoints of that λ."""
    rows = table.dropna(subset=[THRESHOLD, goal])
    windows = rows[TAIL_FACTOR] if TAIL_FACTOR in rows else pd.Series(np.nan, rows.index)
    if windows.nunique() > _MOST_ROWS:
        windows = windows.groupby(pd.qcut(windows, _MOST_ROWS, duplicates="drop"), observed=True).transform("median")
    tenths = (10 * rows[THRESHOLD]).round(9).astype(int).clip(upper=9)
    cells = rows[goal].groupby([windows.fillna(0), tenths]).median().unstack().reindex(columns=range(10))
    speed = goal == "bytes_per_second"
    heat = go.Heatmap(
        z=cells.to_numpy(),
        x=[f"{tenth / 10:g}–{(tenth + 1) / 10:g}" for tenth in cells.columns],
        y=[f"{window:.3g}" if window else "no λ" for window in cells.index],
        text=cells.map(lambda value: "" if np.isnan(value) else format(value, ",.0f" if speed else ".3f")).to_numpy(),
        texttemplate="%{text}",
        hovertemplate="λ %{y}, τ %{x}: %{text}<extra></extra>",
        hoverongaps=False,
        xgap=2,
        ygap=2,
        colorscale=style.SCALE,
        reversescale=not speed,
        colorbar={"title": {"text": style.AXES[goal].replace(" (", "<br>("), "side": "right"}, "thickness": 12},
    )
    names = {"type": "category", "showgrid": False}
    titles = style.setting_title(THRESHOLD), style.setting_title(TAIL_FACTOR)
    return style.finished(go.Figure(heat), *titles, max(280, 110 + 36 * len(cells)), xaxis=names, yaxis=names)


def _log_ticks(values: pd.Series) -> dict[str, list[float] | list[str]]:
    """Plotly's own crowd a narrow chart."""
    digits = 1 if values.max() > 4 * values.min() else 2
    marks = sorted({float(f"{mark:.{digits}g}") for mark in np.geomspace(values.min(), values.max(), 5)})
    return {"tickvals": marks, "ticktext": [f"{mark:g}" for mark in marks]}


def is_number(column: pd.Series) -> bool:
    return bool(is_float_dtype(column) or is_integer_dtype(column))
