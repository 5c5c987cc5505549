"""A live picture of the training settings."""

import streamlit as st

from card.settings import ObjectiveSettings
from dashboards import address, widgets
from dashboards.charts.masks import masks_and_weights

_SENTENCE = (
    "The old lighthouse keeper climbed the winding stairs each night to light the lamp that guided ships safely home"
)
_MOST_WORDS = 60
_PAPER = ObjectiveSettings()
_SLIDERS = {
    "noise": ("Share masked", 0.3, 0.05, 1.0, "Training draws this at random for each text."),
    "lambda": ("λ, masking window", _PAPER.tail_factor, 1.0, 8.0, "N masks fall among the last λ·N words."),
    "p": ("p, decay", _PAPER.decay, 0.0, 1.0, "How fast a mask's harm fades over the words after it."),
    "beta": ("β, smoothing", _PAPER.smoothing, 0.1, 10.0, "The larger, the more equal the weights."),
}


def show() -> None:
    st.subheader("What λ, p and β do", anchor=False)
    st.caption(
        "CARD learns to predict each word from those before it, with some of them masked. A prediction that follows "
        "masks is more of a guess, so it counts for less."
    )
    values = []
    for column, (key, (label, default, least, most, meaning)) in zip(st.columns(4), _SLIDERS.items(), strict=True):
        address.number(key, default, least, most)
        values.append(column.slider(label, least, most, step=0.05, key=key, help=meaning))
    words = (st.text_input("Sentence", _SENTENCE, max_chars=600).split() or _SENTENCE.split())[:_MOST_WORDS]
    widgets.plot(masks_and_weights(words, *values), "masks")
