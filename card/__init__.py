"""CARD, a causal diffusion language model: data, training, decoding and metrics."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from card.language_model import LanguageModel


def load(folder: str | os.PathLike[str], device: str | None = None, compile: bool | None = None) -> "LanguageModel":
    """Open a model folder, on a GPU if there is one. `compile=True` builds the native CPU kernels at once."""
    # Imported here, so that commands which need no model start without PyTorch.
    from card.language_model import LanguageModel

    return LanguageModel(Path(folder), device, compile)
