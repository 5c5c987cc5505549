"""The bytes that a token's spelling stands for, under the two schemes in use."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import tokenizers

from card.errors import UserError

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_SHIFTED)}
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
_SENTENCEPIECE = ["Replace", "ByteFallback", "Fuse"]


@dataclass(frozen=True)
class Scheme:
    """One that `adds_space` puts a space before a text, and takes it off again when it decodes."""

    bytes_of: Callable[[str], bytes]
    adds_space: bool = False


def _byte_level(spelling: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, spelling))
    except KeyError:
        # As in `tokenizers`, a spelling outside the alphabet stands for itself.
        return spelling.encode()


def _sentencepiece(spelling: str) -> bytes:
    byte = _FALLBACK.fullmatch(spelling)
    return bytes.fromhex(byte[1]) if byte else spelling.replace("▁", " ").encode()


BYTE_LEVEL = Scheme(_byte_level)


def scheme_of(backend: tokenizers.Tokenizer) -> Scheme:
    decoder = json.loads(backend.decoder.__getstate__()) if backend.decoder else {"type": "none"}
    steps = [step["type"] for step in decoder.get("decoders", [decoder])]
    if steps == ["ByteLevel"]:
        return BYTE_LEVEL
    if steps in (_SENTENCEPIECE, [*_SENTENCEPIECE, "Strip"]):
        return Scheme(_sentencepiece, adds_space="Strip" in steps)
    raise UserError(
        f"The tokenizer's decoder ({' + '.join(steps)}) is not implemented. "
        "Use a byte-level tokenizer, or a SentencePiece one with byte fallback."
    )
