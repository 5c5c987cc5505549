"""What the pages share. Text from records goes through these or `st.text` and `st.code`, never through Markdown."""

import html
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from dashboards import address
from dashboards.records import Shelf, StudyRecord
from flows.export import inert
from flows.reports import style
from flows.workspace import Workspace

TERMS = {
    "bits_per_byte": "Quality: the bits that the decoder needs for each byte of held-out text. Lower is better.",
    "parallel_bits_per_byte": "Quality when four tokens are made in every pass. Lower is better.",
    "test_bits_per_byte": "Quality on passages of the test split, which the search never saw. Finalists have it.",
    "bytes_per_second": "Speed: tokens a second, times the bytes of a token in real text.",
    "tokens_per_second": "Speed in tokens, the pieces of words that a model reads and writes.",
    "tokens_per_forward": "Tokens made in one forward pass of the model. An ordinary language model makes one.",
    "front": "No other trial is both better and faster.",
    "repetition": "The share of four-token runs in its samples that repeat. Far above real text's, it is looping.",
    "mode": "single: one token a pass. exact: several checked drafts, with the same text. threshold: every guess that "
    "is surer than τ, at some cost in quality. ancestral: one token a pass, in random order.",
    "bound": "Its bits per byte are an upper bound: the true figure is no worse.",
}
_COLUMNS = {
    "bits_per_byte": ("bits/byte", "%.3f"),
    "parallel_bits_per_byte": ("bits/byte, 4 a pass", "%.3f"),
    "test_bits_per_byte": ("test bits/byte", "%.3f"),
    "bytes_per_second": ("bytes/s", "%,.0f"),
    "tokens_per_second": ("tokens/s", "%,.0f"),
    "tokens_per_forward": ("tokens/pass", "%.2f"),
    "repetition": ("repetition", "percent"),
    "whole_test_bits_per_byte": ("bits/byte, whole test split", "%.3f"),
    "loss": ("loss", "%.3f"),
    "step": ("step", "%,d"),
}
_REFRESH_SECONDS, _NAMED_DAMAGE = 3, 50
_CSS = f"""<style>
.stMainBlockContainer {{ max-width: 1400px; padding: 4.5rem 3rem 4rem }}
h1 {{ font-size: 1.9rem !important; padding: 0 0 .2rem !important }}
h3 {{ font-size: 1.25rem !important }}
[data-testid=stMetricValue] {{ font-size: 1.5rem }}
.answer, .caution {{ padding: .7rem 1rem; border-left: 4px solid {style.BLUE}; background: {style.SKY}1f }}
.answer {{ font-size: 1.15rem }}
.caution {{ border-color: {style.ORANGE}; background: {style.ORANGE}1f }}
.remark {{ font-size: .875rem; opacity: .7 }}
.tokens {{ white-space: pre-wrap; overflow-wrap: anywhere; font: .85rem/1.7 "Source Code Pro", monospace }}
.chain {{ display: flex; flex-wrap: wrap; gap: .5rem; align-items: center }}
.chain div {{ border: 1px solid {style.GREY}66; border-radius: .4rem; padding: .3rem .7rem; overflow-wrap: anywhere }}
.chain small {{ display: block; opacity: .7 }}
</style>"""


def apply_style() -> None:
    st.html(_CSS)


def say(text: str, kind: str = "remark") -> None:
    """`kind` is answer, caution or remark."""
    st.html(f'<div class="{kind}">{html.escape(text)}</div>')


def heading(title: str, purpose: str) -> None:
    st.title(title, anchor=False)
    st.caption(purpose)


def figures(values: Mapping[str, tuple[str, str]]) -> None:
    """By label: a value, and its line of help."""
    for column, (label, (value, meaning)) in zip(st.columns(len(values)), values.items(), strict=True):
        column.metric(label, value, help=meaning)


def plot(figure: go.Figure, key: str, **options: Any) -> Any:
    config = {"displaylogo": False, "modeBarButtonsToRemove": ["select2d", "lasso2d", "sendChartToCloud"]}
    return st.plotly_chart(figure, key=key, config=config, **options)


def table(rows: pd.DataFrame, name: str, shown: Sequence[str] | None = None, **columns: Any) -> None:
    """The download has every column. Shown cells are inert too, since Streamlit copies them to spreadsheets."""
    numbers = {
        key: st.column_config.NumberColumn(label, format=layout, help=TERMS.get(key))
        for key, (label, layout) in _COLUMNS.items()
    }
    settings = {key: st.column_config.Column(style.short_title(key), help=key) for key in shown or () if "." in key}
    visible = inert(rows[[key for key in shown or rows if key in rows]])
    st.dataframe(visible, hide_index=True, column_config=numbers | settings | columns, placeholder="")
    st.download_button(
        "Download CSV",
        lambda: inert(rows).to_csv(index=False).encode("utf-8-sig"),
        f"{name}.csv",
        "text/csv",
        key=f"download {name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def command(*words: str) -> str:
    """To paste into a shell, for this workspace."""
    return shlex.join(["card", *words, "--workspace", str(Workspace.at(None).root)])


def nothing_yet(kind: str, maker: str = "run") -> None:
    st.info(f"This workspace has no {kind} yet. Make one with `card {maker}`, and this page will show it.")
    st.code(command(maker, "my-text.txt"), language=None)


def chosen_study(shelf: Shelf, place: Any) -> StudyRecord | None:
    """The choice carries over from page to page. By default it is the latest study that can be read."""
    if not (names := shelf.study_names):
        nothing_yet("study")
        return None
    if (asked := address.asked("study")) and asked not in names:
        say(f"This workspace has no study {asked[:100]}, so another is shown.", "caution")
    last = st.session_state.get("last study")
    default = last if last in names else asked if asked in names else next(filter(shelf.study, names), None)
    st.session_state["last study"] = address.one_of("study", names, default)
    return shelf.study(place.selectbox("Study", names, key="study", help="One search over settings, on one text."))


def name_damage(causes: Sequence[str]) -> None:
    if causes:
        with st.expander(
            f"{len(causes)} damaged record(s) skipped", expanded=len(causes) < 4, icon=":material/warning:"
        ):
            st.text("\n".join(causes[:_NAMED_DAMAGE]))


@st.fragment(run_every=_REFRESH_SECONDS)
def keep_fresh(shelf: Shelf) -> None:
    """Draws the page again when what it read has changed. Its first call is part of the drawing, and only arms it."""
    if st.session_state.get("watched") is shelf and shelf.changed:
        st.rerun()
    st.session_state["watched"] = shelf
