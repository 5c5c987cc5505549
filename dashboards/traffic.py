"""An endpoint's traffic between two readings of its metrics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from prometheus_client.samples import Sample


@dataclass(frozen=True)
class Reading:
    time: float
    samples: Sequence[Sample]

    def total(self, name: str) -> float:
        return sum(sample.value for sample in self.samples if sample.name == name)

    def count(self, name: str) -> int:
        return sum(sample.name == name for sample in self.samples)


@dataclass(frozen=True)
class Traffic:
    """A mean is None if nothing happened to take it of."""

    tokens_per_second: float
    requests_per_second: float
    tokens_per_forward: float | None
    first_token_ms: float | None
    request_ms: float | None


def traffic(before: Reading, after: Reading) -> Traffic:
    """Each series is compared with itself, so that a replica's going subtracts nothing."""
    earlier = {(each.name, *sorted(each.labels.items())): each.value for each in before.samples}
    gained: dict[str, float] = defaultdict(float)
    for each in after.samples:
        gained[each.name] += max(0, each.value - earlier.get((each.name, *sorted(each.labels.items())), 0))

    def ratio(top: str, bottom: str, scale: float = 1) -> float | None:
        return scale * gained[top] / gained[bottom] if gained[bottom] else None

    def mean_ms(histogram: str) -> float | None:
        return ratio(f"card_{histogram}_seconds_sum", f"card_{histogram}_seconds_count", 1000)

    seconds = after.time - before.time
    return Traffic(
        gained["card_generated_tokens_total"] / seconds,
        gained["card_requests_total"] / seconds,
        ratio("card_generated_tokens_total", "card_forwards_total"),
        mean_ms("time_to_first_token"),
        mean_ms("request"),
    )
