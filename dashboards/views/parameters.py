"""Which settings matter, and how."""

import pandas as pd
import streamlit as st

from dashboards import address, widgets
from dashboards.charts import parameters as charts
from dashboards.charts.parallel import parallel_coordinates
from dashboards.records import Shelf, StudyRecord
from dashboards.views import masking
from sweeps.importance import caveat
from sweeps.trial import DECODING, TRAINING

_GOALS = {TRAINING: ("bits_per_byte", "parallel_bits_per_byte"), DECODING: ("bits_per_byte", "bytes_per_second")}
_ABOUT = {
    TRAINING: "Short trainings, which hide words behind masks. The `paper` recipe hides some near a text's end: λ sets "
    "how widely, and p and β how much less the guesses after them count. The `branch` recipe has none of the three.",
    DECODING: "On trained models. In `threshold` mode, K tokens are guessed at once, a guess stands if it is surer "
    "than τ, and at the step limit all stand. The `single` and `exact` modes have none of the three.",
}
_AIMS = {"quality": "Quality", "speed": "Speed"}
_SECTIONS = {"each": "One by one", "together": "Together", "ended": "Pruned and failed", "masks": "What λ, p and β do"}
_PRUNED = "Early on, it was worse than most both at one token a pass and at four."


def show(shelf: Shelf) -> None:
    widgets.heading("Parameters", "Which settings matter, and in which direction.")
    first, second, third = st.columns([3, 5, 2])
    if not (record := widgets.chosen_study(shelf, first)):
        masking.show()
        return
    address.one_of("view", list(_SECTIONS))
    view = second.segmented_control("View", _SECTIONS, format_func=_SECTIONS.__getitem__, key="view", required=True)
    if view == "masks":
        masking.show()
    elif view == "ended":
        _show_ended(record)
    else:
        address.one_of("aim", list(_AIMS))
        meaning = "A short training is not timed. Its stand-in for speed is its quality at four tokens a pass."
        aim = third.segmented_control(
            "Against", _AIMS, format_func=_AIMS.__getitem__, key="aim", required=True, help=meaning
        )
        for stage in (TRAINING, DECODING) if view == "each" else (DECODING, TRAINING):
            st.subheader(f"{stage.capitalize()} settings", anchor=False)
            st.caption(_ABOUT[stage])
            if (rows := _finished(record, stage)).empty or (goal := _GOALS[stage][aim == "speed"]) not in rows:
                st.info(f"This study has no finished {stage} trial.")
                continue
            (_show_each if view == "each" else _show_together)(record, stage, rows, goal)
            if len(rows) > charts.MOST_POINTS:
                widgets.say(
                    f"Points and lines are {charts.MOST_POINTS} of {len(rows):,} trials: the best, and a sample."
                )


def _finished(record: StudyRecord, stage: str) -> pd.DataFrame:
    """Without the baseline, and on the latest hardware."""
    if (rows := record.table).empty:
        return rows
    rows = rows[(rows["stage"] == stage) & (rows["state"] == "complete") & ~rows["baseline"]]
    if stage == DECODING and record.hardware:
        rows = rows[rows["hardware"] == record.hardware[0]]
    return rows.dropna(axis="columns", how="all")


def _show_each(record: StudyRecord, stage: str, rows: pd.DataFrame, goal: str) -> None:
    searched = record.study.space.of_stage(stage).search
    figures = {
        key: charts.slice_of(rows, key, goal, each.log)
        for key, each in searched.items()
        if key in rows and (each.range or len(each.values) > 1)
    }
    if goals := record.importances[stage]:
        figures = {f"importance {stage}": charts.importance_bars(goals)} | figures
        if warning := caveat(len(rows)):
            st.caption(f"{warning} Look at the points too.")
    else:
        st.caption("Importances need four or more finished trials that differ in a searched setting.")
    for first in range(0, len(figures), 4):
        for column, (key, figure) in zip(st.columns(4), list(figures.items())[first : first + 4], strict=False):
            with column:
                widgets.plot(figure, key)


def _show_together(record: StudyRecord, stage: str, rows: pd.DataFrame, goal: str) -> None:
    if stage == DECODING and charts.THRESHOLD in rows:
        widgets.plot(charts.heat_map(rows, goal), "heat map")
        st.caption(
            "λ × τ: each cell is the median over its trials, whatever their K and step limit. There is a row for "
            "each λ that was trained in full; `sweep.checkpoints=4` trains four."
        )
    elif stage == DECODING:
        st.caption("No trial of this study has a τ, so there is no λ × τ map. More `--trials` would add some.")
    goals = [each for each in _GOALS[stage] if each in rows]
    widgets.plot(parallel_coordinates(rows, [key for key in rows if "." in key], goals, goal), f"lines {stage}")
    st.caption("A line for each trial, through its settings to its results. Click the legend to hide a group.")


def _show_ended(record: StudyRecord) -> None:
    ended = [trial for trial in record.trials if trial.state != "complete"]
    if not ended:
        st.info("No trial of this study was pruned or failed.")
        return
    st.caption("A pruned trial was stopped early to save time. A failed one met an error, and the study went on.")
    rows = [
        {
            "trial": each.number,
            "stage": each.stage,
            "settings": each.label,
            "state": each.state,
            "cause": each.error or _PRUNED,
        }
        for each in ended
    ]
    widgets.table(pd.DataFrame(rows), f"{record.study.name}-ended")
