"""How a model uses its special tokens."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Markers:
    """Any of `ends` ends a text. `roles` spells `bos_token`, `eos_token` and the like, for a chat template.

    Unless `opens_prompts`, the start token only separates documents, and stands for an empty prompt.
    """

    ends: list[int]
    roles: dict[str, str]
    opens_prompts: bool
