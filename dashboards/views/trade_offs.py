"""The first page: which trial to take, for a quality budget."""

from contextlib import suppress

import streamlit as st

from card.errors import UserError
from dashboards import address, widgets
from dashboards.records import Shelf, StudyRecord
from dashboards.views import trial_details
from flows.reports import style, trade_off
from flows.reports.recommendation import conditions, is_provisional, recommend, tie_note
from sweeps.selection import DEFAULT_BUDGET, Rule
from sweeps.trial import DECODING, Trial

_MOST_BUDGET = 10_000.0
_FIGURES = "bits_per_byte", "test_bits_per_byte", "bytes_per_second", "tokens_per_second", "tokens_per_forward"


def show(shelf: Shelf) -> None:
    widgets.heading(
        "Speed against quality",
        "Each point is a trial: one way to train and run the model. Up is faster, left is better. Click one to see it.",
    )
    first, second, third, fourth = st.columns([3, 2, 2, 3])
    if not (record := widgets.chosen_study(shelf, first)):
        return
    if not record.landscape().front:
        widgets.say(
            f"This study is {record.status}, and has no decoding trial yet. {record.study.error or ''}", "answer"
        )
        return
    address.number("budget", 100 * DEFAULT_BUDGET, 0, _MOST_BUDGET)
    meaning = "How much worse than the best trial you would accept, in bits per byte, to gain speed."
    budget = second.number_input(
        "Quality budget (%)", 0.0, _MOST_BUDGET, step=1.0, format="%g", key="budget", help=meaning
    )
    keys = list(dict.fromkeys([trade_off.MODE, *(key for key in record.table if "." in key)]))
    address.one_of("colour", keys)
    colour = third.selectbox("Colour by", keys, format_func=style.short_title, key="colour", help=widgets.TERMS["mode"])
    others = [name for name in shelf.study_names if name != record.study.name]
    address.some_of("overlay", others)
    meaning = "Other studies of the same text, timed on the same hardware."
    names = fourth.multiselect("Overlay", others, key="overlay", placeholder="Other studies", help=meaning)

    rule = Rule(budget / 100)
    chosen = _advise(record, rule)
    own = record.landscape(_hardware(record))
    overlaid = [other for other in map(shelf.study, names) if other and _agrees(record, own, other)]
    drawn = {trial.number: trial for trial in (*own.tried, *own.baselines)}
    promoted = {
        alias: drawn[entry.trial]
        for alias, entry in shelf.aliases.items()
        if entry.study == record.study.name and entry.trial in drawn
    }
    clicked = _clicked({each.study.name: each for each in (record, *overlaid)})
    figure = trade_off.chart(
        own,
        chosen if chosen and chosen.number in drawn else None,
        rule.limit(record.trials),
        promoted,
        colour,
        [other.landscape(own.hardware) for other in overlaid],
        clicked and (clicked[0].study.name, clicked[1]),
    )
    left, right = st.columns([5, 3], gap="large")
    with left:
        widgets.plot(figure, "chart", on_select=_take_click, selection_mode="points")
        hidden = f" {len(own.tried) - len(own.drawn):,} trials lie beneath others, and are only in the table."
        widgets.say(
            f"{conditions(record.study, own.front[0])} The front joins the trials that no other but the baseline "
            "beats on both counts. It and the baseline have bars: 95% intervals."
            f"{hidden * (len(own.drawn) < len(own.tried))}"
        )
    with right:
        source, trial = clicked or (record, chosen or own.front[0])
        how = ("--budget", f"{budget:g}%") if trial is chosen and not clicked else ("--trial", str(trial.number))
        trial_details.show(source, trial, trial is chosen, widgets.command("promote", source.study.name, *how))
        if clicked and chosen and trial is not chosen:
            st.button("Back to the recommended trial", on_click=st.session_state.update, kwargs={"point": ""})
    st.subheader("All decoding trials", anchor=False)
    rows = record.table[record.table["stage"] == DECODING].dropna(axis="columns", how="all")
    settings = [key for key in rows if "." in key and rows[key].nunique(dropna=False) > 1]
    shown = ["trial", "front", *settings, *_FIGURES, "repetition", *["hardware"] * (len(record.hardware) > 1)]
    front = st.column_config.CheckboxColumn(help=widgets.TERMS["front"])
    rows = rows.sort_values(["front", "bits_per_byte"], ascending=[False, True])
    widgets.table(rows, f"{record.study.name}-trials", shown, front=front)


def _advise(record: StudyRecord, rule: Rule) -> Trial | None:
    try:
        advice = recommend(record.trials, rule)
    except UserError as error:
        widgets.say(str(error), "caution")
        return None
    widgets.say(advice.sentence + tie_note(advice.ties), "answer")
    if advice.baseline_note:
        widgets.say(advice.baseline_note, "caution" if advice.baseline_wins else "remark")
    if is_provisional(record.study, record.landscape().front):
        widgets.say(
            f"Provisional: its front is yet to be timed again and tested. The study is {record.status}.", "caution"
        )
    return advice.trial


def _hardware(record: StudyRecord) -> str | None:
    if len(record.hardware) == 1:
        return None
    address.one_of("hardware", record.hardware)
    meaning = "Speeds from different hardware never share a chart. The advice is for the first, which was timed last."
    return st.selectbox("Hardware", record.hardware, key="hardware", help=meaning)


def _agrees(record: StudyRecord, own: trade_off.Landscape, other: StudyRecord) -> bool:
    cause = own.mismatch(other.landscape(own.hardware if own.hardware in other.hardware else None))
    if other.study.plan.corpus_hash != record.study.plan.corpus_hash:
        cause = f"it is on another text, {other.study.plan.corpus_label}"
    if cause:
        widgets.say(f"{other.study.name} is not overlaid: {cause}.", "caution")
    return cause is None


def _take_click() -> None:
    with suppress(LookupError):
        st.session_state["point"] = st.session_state["chart"]["selection"]["points"][-1]["customdata"]


def _clicked(records: dict[str, StudyRecord]) -> tuple[StudyRecord, Trial] | None:
    def find(point: str) -> tuple[StudyRecord, Trial]:
        study, _, number = point.partition("/")
        found = records[study].by_number.get(int(number)) if study in records else None
        if found is None or (found.stage, found.state) != (DECODING, "complete"):
            raise ValueError
        return records[study], found

    point = address.bound("point", "", lambda text: find(text) and text)
    return find(point) if point else None
