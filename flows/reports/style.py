"""What all charts share: colours that colour-blind readers can tell apart, on light or dark, and named axes."""

from typing import Any

import plotly.graph_objects as go

from sweeps.trial import label_of

# Okabe and Ito's. Symbols or dashes repeat each distinction.
BLUE, GREEN, ORANGE, SKY, PINK, RED, GREY = "#0072B2", "#009E73", "#E69F00", "#56B4E9", "#CC79A7", "#D55E00", "#8A8F98"
COLOURS = (BLUE, GREEN, ORANGE, SKY, PINK, RED)
SYMBOLS = ("square", "diamond", "circle", "triangle-up", "cross", "triangle-down", "pentagon")
# Viridis without its darkest end, which would vanish on a dark page.
SCALE = ["#414487", "#2A788E", "#22A884", "#7AD151", "#E8D71E"]
AXES = {
    "bits_per_byte": "Bits per byte (lower is better)",
    "parallel_bits_per_byte": "Bits per byte at 4 tokens a pass (lower is better)",
    "bytes_per_second": "Bytes per second (higher is better)",
}
_SETTINGS = {
    "objective.tail_factor": "λ, window (positions per mask)",
    "objective.decay": "p, decay (share per token)",
    "objective.smoothing": "β, smoothing (no unit)",
    "decode.threshold": "τ, threshold (probability)",
    "decode.block_size": "K, block size (tokens)",
    "decode.max_steps": "Step limit (passes a block)",
}


def setting_title(key: str) -> str:
    return _SETTINGS.get(key, key)


def short_title(key: str) -> str:
    return label_of(key) or key.removesuffix(".name").rpartition(".")[2]


def finished(figure: go.Figure, x: str, y: str, height: int = 320, **layout: Any) -> go.Figure:
    """A reader's zoom outlasts a redraw, until the axes change."""
    common = {
        "xaxis_title": x,
        "yaxis_title": y,
        "height": height,
        "margin": {"t": 30, "b": 10, "l": 10, "r": 30},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.0, "x": 0},
        "modebar": {"orientation": "v"},
        "uirevision": x + y,
    }
    return figure.update_layout(common).update_layout(layout)
