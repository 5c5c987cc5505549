"""What λ, p and β do to one sentence, by the functions that training uses."""

import html
from collections.abc import Sequence

import plotly.graph_objects as go
import torch

from card.objectives.card import context_weights, soft_tail_mask
from flows.reports import style


def masks_and_weights(
    words: Sequence[str], noise: float, tail_factor: float, decay: float, smoothing: float
) -> go.Figure:
    """Each word's bar is the weight of predicting it from the words before it, masked ones included."""
    priority = torch.rand(1, len(words), generator=torch.Generator().manual_seed(3))
    masked = soft_tail_mask(torch.tensor([noise]), priority, tail_factor)
    # The start token, which is never masked, predicts the first word.
    seen = torch.cat([torch.zeros(1, 1, dtype=torch.bool), masked[:, :-1]], dim=1)
    weights = context_weights(seen, decay, smoothing)[0]
    shares, places = (weights / weights.max()).tolist(), range(len(words))
    bars = []
    for name, hidden, colour, pattern in ("visible", False, style.BLUE, ""), ("masked", True, style.ORANGE, "/"):
        own = [place for place in places if masked[0, place] == hidden]
        marker = {"color": colour, "pattern": {"shape": pattern, "solidity": 0.75}}
        bars.append(go.Bar(x=own, y=[shares[place] for place in own], name=name, marker=marker, hoverinfo="y"))
    return style.finished(
        go.Figure(bars),
        "Word",
        "Weight in the loss<br>(1 counts in full)",
        300,
        barmode="overlay",
        xaxis={"tickvals": [*places], "ticktext": [*map(html.escape, words)]},
        yaxis={"range": [0, 1.05]},
    )
