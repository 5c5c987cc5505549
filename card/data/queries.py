"""Conditional queries: which tokens of a window are unknown."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from card.errors import UserError

# The ranges of Tracformer's paper, and spans: of a length that training has, and of one that it lacks.
STANDARD = ("0.25-0.75", "0.2-0.3,0.4-0.6", "spans:50:0.1", "spans:50:0.5", "spans:50:0.9", "spans:100:0.5")
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def geometric_spans(mean: Tensor, ratio: Tensor, length: int, generator: torch.Generator) -> Tensor:
    """[B, length] with a `ratio` [B] of unknown tokens, in runs of geometric length with that `mean` [B].

    Each token keeps the state of the one before it, unless that is drawn anew. No `mean` is below 1 / (1 − ratio).
    """
    anew, state = torch.rand(2, len(mean), length, generator=generator)
    drawn_at = (torch.arange(length) * (anew * (mean * (1 - ratio))[:, None] < 1)).cummax(1).values
    return (state < ratio[:, None]).gather(1, drawn_at)


@dataclass(frozen=True)
class Query:
    """`ranges` in shares of a window; or else `spans` as their mean length and their share of the tokens."""

    name: str
    ranges: tuple[tuple[float, float], ...] = ()
    spans: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def parse(cls, text: str) -> "Query":
        name = "".join(text.split())
        if spans := re.fullmatch(f"spans:{_NUMBER}:{_NUMBER}", name):
            mean, ratio = map(float, spans.groups())
            if 1 <= mean <= 1e6 and 0 < ratio <= 1:
                return cls(name, spans=(mean, ratio))
        found = [re.fullmatch(f"{_NUMBER}-{_NUMBER}", part) for part in name.split(",")]
        ranges = tuple((float(each[1]), float(each[2])) for each in found if each)
        if len(ranges) == len(found) and all(low < high <= 1 for low, high in ranges):
            return cls(name, ranges)
        raise UserError(
            f"{text!r} is not a query. Give shares of a window, as in 0.25-0.75 or 0.2-0.3,0.4-0.6; "
            "spans:MEAN:RATIO, as in spans:50:0.5; or standard."
        )

    def unknown(self, seeds: list[int], length: int) -> Tensor:
        """[B, length]. A row depends on its seed alone, so every model is asked the same."""
        if not self.ranges:
            mean, ratio = (torch.tensor([each]) for each in self.spans)
            return torch.cat([geometric_spans(mean, ratio, length, torch.Generator().manual_seed(s)) for s in seeds])
        share = (torch.arange(length) + 0.5) / length
        inside = torch.stack([(low <= share) & (share < high) for low, high in self.ranges]).any(0)
        return inside.repeat(len(seeds), 1)


def parse_queries(texts: list[str]) -> list[Query]:
    names = (name for text in texts for name in (STANDARD if text == "standard" else [text]))
    return list(dict.fromkeys(map(Query.parse, names)))
