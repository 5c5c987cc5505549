"""The speed-quality front of a study."""

import shlex
from collections.abc import Sequence

import streamlit as st

from card.errors import UserError
from dashboards import charts
from flows.cli.study_report import tie_note
from flows.export import figures as figures_of
from flows.workspace import Workspace
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.trial import TRAINING, Trial

_QUALITY_HELP = "Bits that the decoder needs for each byte of held-out text. Lower is better."
_COLUMNS = {
    "bits/byte": st.column_config.NumberColumn(format="%.3f", help=_QUALITY_HELP),
    "bits/byte at four tokens a pass": st.column_config.NumberColumn(format="%.3f"),
    "test bits/byte": st.column_config.NumberColumn(format="%.3f", help="Scored for finalists only."),
    "in real text": st.column_config.NumberColumn(format="percent"),
    "tokens/s": st.column_config.NumberColumn(format="%,.0f"),
    "bytes/s": st.column_config.NumberColumn(format="%,.0f"),
    "tokens/forward": st.column_config.NumberColumn(format="%.2f"),
    "repeated 4-grams": st.column_config.NumberColumn(format="percent", help="In samples. Loops raise it."),
}


def show(workspace: Workspace) -> None:
    st.title("Speed against quality")
    names = [study.name for study in reversed(Study.all(workspace))]
    if not names:
        st.info("This workspace has no study yet. Make one with `card run`, then reload this page.")
        return
    left, right = st.columns(2)
    study = Study(workspace, left.selectbox("Study", names))
    budget = right.number_input(
        "Quality budget (%)",
        0.0,
        value=100 * selection.DEFAULT_BUDGET,
        step=1.0,
        help="How many more bits per byte than the best trial you would accept for speed.",
    )
    trials = study.trials()
    if selection.front(trials):
        _show_decoding(study, trials, budget)
    else:
        st.info(f"This study is {study.status}, and has no decoding trial yet.")
    _show_training(trials)


def _show_decoding(study: Study, trials: Sequence[Trial], budget: float) -> None:
    rule, front = selection.Rule(budget / 100), selection.front(trials)
    try:
        chosen = rule.choose(trials)
    except UserError as error:
        st.warning(str(error))
        return
    found = chosen.decoded
    ties = tie_note(rule.ties(trials))
    st.text(f"Fastest within {budget:g}% of the best quality: trial {chosen.number} ({chosen.label}).{ties}")
    figures = {
        "Bits per byte": f"{found.bits_per_byte:.3f}",
        "Tokens per second": f"{found.tokens_per_second:,.0f}",
        "Tokens per forward pass": f"{found.timing.tokens_per_forward:.2f}",
        "Against one token a pass": f"{found.timing.speedup:.2f}×",
    }
    for column, (label, value) in zip(st.columns(len(figures)), figures.items(), strict=True):
        column.metric(label, value)
    st.plotly_chart(charts.trade_off(trials, chosen))
    timed = f"batch size {found.timing.batch_size}, temperature 1, on {found.timing.hardware}"
    st.text(f"Validation split of {study.plan.corpus}; {timed}.")
    command = ["card", "promote", study.name, "--budget", f"{budget:g}%", "--workspace", str(study.workspace.root)]
    st.code(shlex.join(command), language=None)
    st.subheader("Decoding trials")
    rows = [
        _row(trial)
        | {
            "role": "baseline" if trial.baseline else "front" if trial in front else "",
            "bits/byte": trial.decoded.bits_per_byte,
            "test bits/byte": trial.decoded.test_bits_per_byte,
            "tokens/s": trial.decoded.tokens_per_second,
            "bytes/s": trial.decoded.bytes_per_second,
            "tokens/forward": trial.decoded.timing.tokens_per_forward,
            "repeated 4-grams": trial.decoded.samples.repetition,
            "in real text": trial.decoded.samples.real_repetition,
        }
        for trial in selection.comparable(trials, baselines=True)
    ]
    st.dataframe(rows, column_config=_COLUMNS, hide_index=True, placeholder="")
    st.subheader(f"A sample from trial {chosen.number}")
    st.code(found.samples.texts[0], language=None, wrap_lines=True)


def _show_training(trials: Sequence[Trial]) -> None:
    if short := [trial for trial in trials if trial.stage == TRAINING and trial.outcome]:
        st.subheader("Short trainings")
        st.caption("λ widens the masked window; p and β set how much less a prediction counts after masks.")
        rows = [
            _row(trial)
            | {"state": trial.state, "bits/byte": (found := figures_of(trial)).get("bits_per_byte")}
            | {"bits/byte at four tokens a pass": found.get("parallel_bits_per_byte")}
            for trial in short
        ]
        st.dataframe(rows, column_config=_COLUMNS, hide_index=True, placeholder="")
    if failed := [trial for trial in trials if trial.error]:
        st.subheader("Failed trials")
        st.dataframe(
            [{"trial": each.number, "settings": each.label, "cause": each.error} for each in failed], hide_index=True
        )


def _row(trial: Trial) -> dict[str, object]:
    return {"trial": trial.number, "settings": trial.label}
