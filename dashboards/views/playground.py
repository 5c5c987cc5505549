"""One prompt under two decoding settings, side by side."""

import html
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import streamlit as st

from dashboards import address, widgets
from dashboards.client import Client, Refused, Unreachable
from dashboards.views.served import served_models
from flows.reports import style

_PASS_COLOURS = style.SKY, style.ORANGE, style.GREEN, style.PINK
_MOST_TOKENS = 2048


@dataclass
class _Outcome:
    """`tokens` holds each one's text and pass."""

    prompt: str
    suffix: str
    tokens: list[tuple[str, int]] = field(default_factory=list)
    forwards: int = 0
    first_seconds: float = 0
    seconds: float = 0
    error: str = ""


def show() -> None:
    widgets.heading(
        "Playground", "Two settings continue one prompt. Neighbouring tokens of one colour came from one forward pass."
    )
    client = Client()
    if not (models := served_models(client)):
        st.button("Look again")
        return
    left, right = st.columns([3, 2], gap="large")
    prompt = left.text_area("Prompt", placeholder="Text for the model to continue. It may be empty.", max_chars=100_000)
    suffix = left.text_area(
        "Text after the gap",
        placeholder="Leave it empty to continue the prompt.",
        max_chars=100_000,
        height=68,
        help="The gap gets exactly as many tokens as are asked for. MDLM and Tracformer models can fill one.",
    )
    with right:
        common = _sampling() | {"prompt": prompt, "suffix": suffix, "token_forwards": True}
        wanted = st.button("Generate", type="primary", width="stretch")
    sides = []
    for column, side in zip(st.columns(2, border=True), "ab", strict=True):
        with column:
            sides.append((side, common | _settings(side, {each["id"]: each["modes"] for each in models}), st.empty()))
    # One after the other, so that neither slows the other down.
    for side, request, place in sides:
        if wanted:
            st.session_state[f"outcome {side}"] = request, _generate(client, request, place)
        if (kept := st.session_state.get(f"outcome {side}")) and kept[0] == request:
            _draw(kept[1], place)
    st.caption("With one seed, `exact` gives the very text of `single`. Speeds are of this one request, HTTP included.")


def _sampling() -> dict[str, Any]:
    first, second, third = st.columns(3)
    address.number("tokens", 128, 1, _MOST_TOKENS)
    address.number("temperature", 0.8, 0, 2)
    address.number("seed", 1, 0, 2**31)
    return {
        "max_tokens": first.number_input("Tokens", 1, _MOST_TOKENS, key="tokens", help="The most to make."),
        "temperature": second.number_input(
            "Temperature", 0.0, 2.0, step=0.1, key="temperature", help="0 takes the likeliest token."
        ),
        "seed": third.number_input("Seed", 0, 2**31, key="seed", help="The same seed gives the same text."),
    }


def _settings(side: str, modes_of: dict[str, list[str]]) -> dict[str, Any]:
    first, second = st.columns(2)
    address.one_of(f"model_{side}", list(modes_of))
    modes = modes_of[model := first.selectbox("Model", modes_of, key=f"model_{side}")]
    address.one_of(f"mode_{side}", modes, "single" if side == "a" else modes[0])
    chosen: dict[str, Any] = {
        "model": model,
        "mode": second.selectbox("Mode", modes, key=f"mode_{side}", help=widgets.TERMS["mode"]),
    }
    if chosen["mode"] == "threshold":
        controls = {
            "threshold": ("τ", 0.9, 0.0, 1.0, "How sure a guess must be to stand."),
            "block_size": ("K", 16, 1, 32, "How many tokens are guessed at once."),
            "max_steps": ("Steps", 8, 1, 32, "Passes after which all of a block's guesses stand."),
        }
        for column, (name, (label, default, least, most, meaning)) in zip(st.columns(3), controls.items(), strict=True):
            address.number(f"{name}_{side}", default, least, most)
            chosen[name] = column.slider(label, least, most, key=f"{name}_{side}", help=meaning)
    return chosen


def _generate(client: Client, request: dict[str, Any], place: Any) -> _Outcome:
    outcome, started = _Outcome(request["prompt"], request["suffix"]), perf_counter()
    try:
        for choice in client.stream(request):
            outcome.seconds = perf_counter() - started
            outcome.first_seconds = outcome.first_seconds or outcome.seconds
            outcome.tokens += zip(choice["token_texts"], choice["token_forwards"], strict=True)
            outcome.forwards = choice["forwards"]
            place.html(_coloured(outcome))
    except Refused as error:
        outcome.error = str(error)
    except Unreachable:
        outcome.error = "The endpoint stopped answering."
    return outcome


def _draw(outcome: _Outcome, place: Any) -> None:
    with place.container():
        if outcome.error:
            widgets.say(outcome.error, "caution")
            return
        count = len(outcome.tokens)
        widgets.figures(
            {
                "Tokens/s": (f"{count / outcome.seconds:,.0f}", "From sending the request to its last token."),
                "Tokens/pass": (f"{count / outcome.forwards:.2f}", widgets.TERMS["tokens_per_forward"]),
                "Passes": (f"{outcome.forwards:,}", "Forward passes of the model, the prompt's included."),
                "First token": (f"{1000 * outcome.first_seconds:,.0f} ms", "From sending the request."),
            }
        )
        st.html(_coloured(outcome))


def _coloured(outcome: _Outcome) -> str:
    spans = []
    for text, number in outcome.tokens:
        colour = _PASS_COLOURS[number % len(_PASS_COLOURS)]
        spans.append(f'<span title="pass {number:d}" style="background:{colour}55">{html.escape(text)}</span>')
    before, after = (f"<b>{html.escape(text)}</b>" * bool(text) for text in (outcome.prompt, outcome.suffix))
    return f'<div class="tokens">{before}{"".join(spans)}{after}</div>'
