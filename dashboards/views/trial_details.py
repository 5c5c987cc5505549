"""One decoding trial, beside the chart."""

import streamlit as st

from card.settings import DecodeSettings
from dashboards import widgets
from dashboards.records import StudyRecord
from sweeps.trial import Trial


def show(record: StudyRecord, trial: Trial, recommended: bool, command: str) -> None:
    found, plan, terms = trial.decoded, record.study.plan, widgets.TERMS
    role = ", recommended" if recommended else ", baseline" if trial.baseline else ""
    st.subheader(f"Trial {trial.number:d}{role}", anchor=False)
    widgets.figures(
        {
            "Bits/byte": (f"{found.bits_per_byte:.3f}", terms["bits_per_byte"]),
            "Bytes/s": (f"{found.bytes_per_second:,.0f}", terms["bytes_per_second"]),
            "Tokens/s": (f"{found.tokens_per_second:,.0f}", terms["tokens_per_second"]),
            "Tokens/pass": (f"{found.timing.tokens_per_forward:.2f}", terms["tokens_per_forward"]),
        }
    )
    active = {
        f"decode.{key}": value for key, value in DecodeSettings(**found.decode).in_effect().items() if value is not None
    }
    facts = {"study": record.study.name, "data version": plan.corpus_label, "model": found.model}
    facts |= {"test bits/byte": f"{found.test_bits_per_byte:.3f}"} if found.tests else {}
    lines = {"objective.name": found.objective} | found.trained | active | facts
    spelled = (f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}" for key, value in lines.items())
    settings, samples = st.tabs(["Settings", "Samples"])
    with settings:
        st.code("\n".join(spelled), language=None, wrap_lines=True)
    with samples:
        text = found.samples
        widgets.say(
            f"{text.repetition:.0%} of four-token runs repeat, against {text.real_repetition:.0%} in real text.",
            "caution" if text.loops else "remark",
        )
        st.code("\n\n――――\n\n".join(text.texts), language=None, wrap_lines=True, height=260)
    st.caption("To make it the served model:")
    st.code(command, language=None, wrap_lines=True)
