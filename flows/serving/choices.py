"""A choice in a reply, from the engine's updates. A whole reply is the same as one chunk with every update in it."""

import codecs
from collections.abc import Sequence
from typing import Any

from card.data.tokenizer import Tokenizer
from card.decoding.request import Note
from flows.serving.messages import Update
from flows.serving.prompts import Prompt
from flows.serving.protocol import Chat, Completion

# JSON has no infinity. OpenAI writes this for it.
_IMPOSSIBLE = -9999.0


def merged(updates: Sequence[Update]) -> Update:
    return Update(
        updates[0].index,
        "".join(each.text for each in updates),
        sum(each.tokens for each in updates),
        sum(each.forwards for each in updates),
        [note for each in updates for note in each.notes],
        updates[0].prompt_notes,
        updates[-1].finish_reason,
    )


class Choice:
    def __init__(self, body: Completion | Chat, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self._body, self._prompt, self._tokenizer = body, prompt, tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._first, self._forwards, self._offset = True, 0, 0

    def render(self, update: Update) -> dict[str, Any]:
        body = self._body
        self._forwards += update.forwards
        choice = self._chat(body, update) if isinstance(body, Chat) else self._completion(body, update)
        self._first = False
        if body.token_forwards:
            made = [note for note in update.notes if note.token not in self._tokenizer.ends]
            choice["token_texts"] = [self._decoder.decode(self._tokenizer.pieces[note.token]) for note in made]
            choice["token_forwards"] = [note.forward for note in made]
        return {"index": update.index, **choice, "finish_reason": update.finish_reason, "forwards": self._forwards}

    def _completion(self, body: Completion, update: Update) -> dict[str, Any]:
        needs_prompt = self._first and (body.echo or body.logprobs is not None)
        prompt = self._tokenizer.decode(self._prompt.tokens) if needs_prompt else ""
        text = prompt * body.echo + update.text
        if body.logprobs is None:
            return {"text": text, "logprobs": None}
        notes = [*(update.prompt_notes or []), *update.notes]
        if self._first:
            # A space that the tokenizer puts before the prompt is no part of it.
            self._offset = len(self._tokenizer.pieces[self._prompt.tokens[0]].decode(errors="replace"))
            self._offset -= self._tokenizer.scheme.adds_space
        offsets = self._offsets(update.prompt_notes or [])
        if self._first:
            self._offset = len(prompt)
        arrays: dict[str, list[Any]] = {
            "tokens": [self._spelling(note.token) for note in notes],
            "token_logprobs": [_finite(note.log_probability) for note in notes],
            "top_logprobs": [
                {self._spelling(token): _finite(value) for token, value in (*note.likeliest, note[::2])}
                for note in notes
            ],
            "text_offset": offsets + self._offsets(update.notes),
        }
        if self._first and body.echo and not self._prompt.hidden:
            first = self._spelling(self._prompt.tokens[0]), None, None, 0
            arrays = {key: [entry, *array] for (key, array), entry in zip(arrays.items(), first, strict=True)}
        return {"text": text, "logprobs": arrays}

    def _chat(self, body: Chat, update: Update) -> dict[str, Any]:
        def entry(token: int, value: float) -> dict[str, Any]:
            return {
                "token": self._spelling(token),
                "logprob": _finite(value),
                "bytes": [*self._tokenizer.pieces[token]],
            }

        content = [
            entry(note.token, note.log_probability) | {"top_logprobs": [entry(*each) for each in note.likeliest]}
            for note in update.notes
            if body.logprobs and note.token not in self._tokenizer.ends
        ]
        message = ({"role": "assistant"} if self._first else {}) | {"content": update.text}
        return {
            "delta" if body.stream else "message": message,
            "logprobs": {"content": content} if body.logprobs else None,
        }

    def _offsets(self, notes: list[Note]) -> list[int]:
        """Where each token begins, in characters from the start of the prompt."""
        offsets = []
        for note in notes:
            offsets.append(max(0, self._offset))
            # Every byte but a continuation byte begins a character.
            self._offset += sum(byte >> 6 != 2 for byte in self._tokenizer.pieces[note.token])
        return offsets

    def _spelling(self, token: int) -> str:
        """Distinct for each token. One that is no whole text is spelled as OpenAI does."""
        piece = self._tokenizer.pieces[token]
        try:
            return piece.decode() or self._tokenizer.specials.get(token, "")
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _finite(log_probability: float) -> float:
    return max(_IMPOSSIBLE, log_probability)
