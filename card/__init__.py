"""CARD, a causal diffusion language model: data, training, decoding and metrics."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from card.language_model import LanguageModel


def load(
    model: str | os.PathLike[str], device: str | None = None, compile: bool | None = None, precision: str | None = None
) -> "LanguageModel":
    """Open a model folder or a Hugging Face name, on a GPU if there is one.

    `compile=True` builds the native CPU kernels at once. `precision` is as `decode.precision`.
    """
    # Imported here, so that commands which need no model start without PyTorch.
    from card.language_model import LanguageModel
    from card.pretrained.locate import model_folder

    return LanguageModel(model_folder(model if isinstance(model, str) else Path(model)), device, compile, precision)
