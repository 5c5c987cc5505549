"""Trainings: their curves, how they differ, and their lineage."""

import html

import pandas as pd
import streamlit as st

from card.settings import Settings
from dashboards import address, widgets
from dashboards.charts import curves
from dashboards.lineage import lineage
from dashboards.records import RunRecord, Shelf

_AT_FIRST, _MOST_COMPARED = 3, 12
_TRAINED_WITH = "data.", "model.", "objective.", "train."
_STATUS = "An interrupted run's process has ended without finishing it. The same command continues it."


def show(shelf: Shelf) -> None:
    widgets.heading(
        "Runs", "Each run trains one model, or a draft head that speeds one up. Running ones update here by themselves."
    )
    if not (records := shelf.runs()):
        widgets.nothing_yet("run")
        return
    by_name = {record.run.name: record for record in records}
    running = [each for each in records if each.status == "running"]
    models = [each for each in records if not each.run.plan.short and not each.run.plan.base]
    at_first = list(dict.fromkeys([*running, *models] or records))[: min(max(_AT_FIRST, len(running)), _MOST_COMPARED)]
    left, right = st.columns([3, 1])
    # Left empty, it follows whatever is running.
    address.some_of("runs", list(by_name))
    names = left.multiselect("Compare", by_name, key="runs", placeholder="The running and the latest; or choose")
    along = address.one_of("along", list(curves.ALONG))
    right.segmented_control("Along", curves.ALONG, format_func=str.capitalize, key="along", required=True)
    compared = [by_name[name] for name in names[:_MOST_COMPARED]] or at_first
    if len(names) > _MOST_COMPARED:
        widgets.say(f"Only the first {_MOST_COMPARED} are compared.", "caution")
    drawn = {record.run.name: record.curve for record in compared}
    for column, figure in zip(st.columns(2), ("loss", "tokens_per_second"), strict=True):
        with column:
            widgets.plot(curves.training(drawn, along, figure), figure)
    st.caption(
        "Objectives, λ, p and β change the loss's scale, so it compares only like with like. "
        "Bits per byte, in the table of all runs, compares any two."
    )
    if len(compared) > 1:
        _show_differences(compared)
    st.subheader("Lineage", anchor=False)
    studies = shelf.studies()
    for record in compared:
        links = lineage(record.run, records, studies, shelf.aliases)
        boxes = (f"<div><small>{kind}</small>{html.escape(text)}</div>" for kind, text in links)
        st.html(f'<div class="chain">{"→".join(boxes)}</div>')
    st.subheader("All runs", anchor=False)
    widgets.table(
        pd.DataFrame(map(_row, records)),
        "runs",
        status=st.column_config.Column(help=_STATUS),
        bound=st.column_config.CheckboxColumn(help=widgets.TERMS["bound"]),
    )


def _show_differences(compared: list[RunRecord]) -> None:
    st.subheader("Where their settings differ", anchor=False)
    columns = {}
    for record in compared:
        plan = record.run.plan
        flat = plan.settings.flat()
        active = {
            key: value
            for key, value in flat.items()
            if key.startswith(_TRAINED_WITH) and Settings.needs(key).items() <= flat.items()
        }
        columns[record.run.name] = {"corpus": plan.corpus, "base model": plan.source} | active
    rows = [
        [key, *cells]
        for key in dict.fromkeys(key for each in columns.values() for key in each)
        if len(set(cells := [_cell(each.get(key)) for each in columns.values()])) > 1
    ]
    if rows:
        widgets.table(pd.DataFrame(rows, columns=["setting name", *columns]), "differences")
    else:
        st.caption("Nowhere: they have the same settings.")


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _row(record: RunRecord) -> dict[str, object]:
    run, latest = record.run, record.latest
    return {
        "run": run.name,
        "status": record.status,
        "kind": "draft head" if run.plan.base else run.plan.settings.objective.name + ", short" * run.plan.short,
        "step": latest and latest.step,
        "loss": latest and latest.loss,
        "whole_test_bits_per_byte": record.result.get("bits_per_byte"),
        "bound": bool(record.result.get("bound")),
        "tokens_per_second": latest and latest.tokens / latest.seconds,
        "study": run.plan.study,
        "date": run.provenance.created[:10],
        "author": run.provenance.author,
        "note": run.provenance.note,
        "cause of failure": record.error and record.error.strip().splitlines()[-1],
    }
