"""Signs of degenerate text, to be read beside those of real text."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Variety:
    """Means over samples: the entropy of a sample's tokens in bits, and the share of its 4-grams that repeat."""

    entropy: float
    repetition: float


def variety(samples: Sequence[Sequence[int]]) -> Variety:
    return Variety(fmean(map(_entropy, samples)), fmean(map(_repetition, samples)))


def _entropy(tokens: Sequence[int]) -> float:
    return sum(count / len(tokens) * math.log2(len(tokens) / count) for count in Counter(tokens).values())


def _repetition(tokens: Sequence[int]) -> float:
    grams = [tuple(tokens[start : start + 4]) for start in range(len(tokens) - 3)]
    return 1 - len(set(grams)) / len(grams) if grams else 0.0
