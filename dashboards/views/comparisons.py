"""Objectives side by side, on one budget."""

import pandas as pd
import streamlit as st

from dashboards import address, widgets
from dashboards.charts import contenders
from dashboards.records import Shelf
from flows.reports.standings import by_contender, tables


def show(shelf: Shelf) -> None:
    widgets.heading("Comparisons", "Each contender is one way to train a model. All read the same text.")
    if not (records := {record.comparison.name: record for record in shelf.comparisons()}):
        widgets.nothing_yet("comparison", "compare")
        return
    address.one_of("comparison", list(records))
    record = records[st.columns(3)[0].selectbox("Comparison", records, key="comparison")]
    comparison, standings = record.comparison, record.standings
    if not standings:
        widgets.say(f"This comparison is {record.status}. {comparison.error or ''}", "caution")
    timed = by_contender(comparison.experiment, record.trials)
    if any(timed.values()):
        widgets.plot(contenders.decoders(timed), "decoders")
        widgets.say("Each point is one way to decode. Up is faster, left is better.")
    elif standings:
        widgets.plot(contenders.trainings(standings), "trainings")
    for each in tables(comparison.experiment, standings, record.trials):
        st.subheader(each.title, anchor=False)
        widgets.table(pd.DataFrame(each.rows), f"{comparison.name}-{each.title.lower().replace(' ', '-')}")
        widgets.say(each.caption)
    widgets.say(f"On the corpus {comparison.plan.corpus_label}. {comparison.provenance.note}")
