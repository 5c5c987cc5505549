"""Every study of the workspace."""

from urllib.parse import quote

import pandas as pd
import streamlit as st

from dashboards import address, widgets
from dashboards.records import Shelf, StudyRecord
from flows.reports.recommendation import is_provisional
from sweeps.selection import Rule


def show(shelf: Shelf) -> None:
    widgets.heading(
        "Studies",
        "Each study is one search over settings. Its result is its fastest trial within 1% of its best quality.",
    )
    if not (records := shelf.studies()):
        widgets.nothing_yet("study")
        return
    address.bound("search", "", str)
    words = (
        st.text_input("Search", key="search", placeholder="Name, author, note, date, corpus or status")
        .casefold()
        .split()
    )
    rows = [_row(shelf, record) for record in records]
    found = [row for row in rows if all(word in " ".join(map(str, row.values())).casefold() for word in words)]
    if not found:
        st.info("No study matches all of those words.")
        return
    links = pd.DataFrame(found).assign(open=[f"./?study={quote(str(row['study']))}" for row in found])
    meaning = "Provisional until the study has finished, and its front has been timed again and tested."
    widgets.table(
        links,
        "studies",
        ["open", *rows[0]],
        open=st.column_config.LinkColumn("", display_text="Open", width=60),
        figures=st.column_config.Column(help=meaning),
    )


def _row(shelf: Shelf, record: StudyRecord) -> dict[str, object]:
    study, made = record.study, record.study.provenance
    best = next(iter(Rule().candidates(record.trials)), None)
    return {
        "study": study.name,
        "date": made.created[:10],
        "author": made.author,
        "note": made.note,
        "corpus": study.plan.corpus_label,
        "status": record.status,
        "figures": "provisional" if is_provisional(study, record.landscape().front) else "final",
        "trials": len(record.trials),
        "result": best and f"{best.number}: {best.label}",
        "bits_per_byte": best and best.decoded.bits_per_byte,
        "tokens_per_second": best and best.decoded.tokens_per_second,
        "promoted as": ", ".join(alias for alias, entry in shelf.aliases.items() if entry.study == study.name),
    }
