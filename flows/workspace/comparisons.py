"""A comparison: a study whose trainings and decoders are listed, not searched, and whose result is a table."""

from dataclasses import dataclass, field
from pathlib import Path

from flows.workspace import Workspace
from flows.workspace.jobs import Job
from flows.workspace.studies import Study
from flows.workspace.typed import typed
from sweeps.trial import Params


@dataclass(frozen=True)
class Experiment:
    """`contenders` has each one's own settings. `texts` and `queries` are scored beside the test split."""

    contenders: dict[str, Params]
    equal: str = "tokens"
    decoders: list[Params] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    queries: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Standing:
    """A contender's figures, with one entry in each list for each seed.

    `texts` holds bits per byte and `queries` perplexities. With `bound`, all likelihoods are bounds.
    """

    contender: str
    objective: str
    run: str
    weights: int
    activation_bytes: int
    bound: bool
    tokens: list[int]
    train_seconds: list[float]
    bits_per_byte: list[float]
    texts: dict[str, list[float]]
    queries: dict[str, list[float]]


class Comparison(Study):
    """A trial's checkpoint is its contender's place. The plan's `space` holds the experiment."""

    kind = "comparison"
    continuing = Job.continuing
    other_space = "it has other contenders, texts or queries"

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.comparisons

    @property
    def experiment(self) -> Experiment:
        return typed(Experiment, self.plan.space)

    @property
    def standings(self) -> list[Standing]:
        """Empty until it has finished."""
        return [typed(Standing, each) for each in (self.result or {}).get("standings", [])]
