"""A model with all that belongs to it, and the folder that stores it."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.models.config import ModelConfig
from card.models.draft_head import Head, head_of
from card.models.tracformer import network_of
from card.models.transformer import Transformer
from card.records import staged

WEIGHTS, _HEAD_WEIGHTS = "model.safetensors", "draft_head.safetensors"


@dataclass(frozen=True)
class Bundle:
    """`origin` is the folder that `transformer` came from, for as long as it is unchanged."""

    config: ModelConfig
    tokenizer: Tokenizer
    transformer: Transformer
    head: Head | None = None
    origin: Path | None = None

    def save(self, folder: Path) -> None:
        """What was trained is stored in fp16, so the fast fp16 kernels later hold it without rounding."""
        with staged(folder, durable=True) as draft:
            draft.mkdir()
            self.config.write(draft)
            self.tokenizer.save(draft)
            if self.origin:
                shutil.copyfile(self.origin / WEIGHTS, draft / WEIGHTS)
            else:
                write_weights(_halved(self.transformer), draft / WEIGHTS)
            if self.head:
                write_weights(_halved(self.head), draft / _HEAD_WEIGHTS)

    @classmethod
    def load(cls, folder: Path, device: torch.device, as_stored: bool = False) -> "Bundle":
        """In fp32; or `as_stored`, to be packed, which on a CPU only maps the files."""
        config = ModelConfig.read(folder)
        shape, head_shape = config.architecture, config.draft_head
        try:
            tokenizer, weights = config.tokenizer(folder), load_file(folder / WEIGHTS)
            if shape.tied:
                weights["output.weight"] = weights["embedding.weight"][: shape.vocab_size]
            as_stored = as_stored and not shape.small
            transformer = _filled(lambda: network_of(shape), weights, device, as_stored)
            head = None
            if head_shape:
                head = _filled(lambda: head_of(head_shape), load_file(folder / _HEAD_WEIGHTS), device)
        except (OSError, SafetensorError) as error:
            raise UserError(f"The model in {folder} is damaged: {error}. Restore it, or train it again.") from None
        return cls(config, tokenizer, transformer, head, folder)


def write_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    save_file(dict(weights), path, {"format": "pt"})
    # safetensors makes its files private, and a workspace is shared.
    path.chmod(mode)


def blank[Module: nn.Module](make: Callable[[], Module]) -> Module:
    """A module whose weights have shapes and no storage."""
    with torch.device("meta"), _Uninitialized():
        return make()


class _Uninitialized(TorchFunctionMode):
    """Drawing numbers for weights without storage would import the compiler, which takes seconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if getattr(func, "__module__", "") == nn.init.__name__ else func(*args, **kwargs or {})


def _halved(module: nn.Module) -> dict[str, Tensor]:
    weights = module.state_dict().items()
    return {key: weight.to("cpu", torch.float16 if weight.is_floating_point() else None) for key, weight in weights}


def _filled[Module: nn.Module](
    make: Callable[[], Module], weights: dict[str, Tensor], device: torch.device, as_stored: bool = False
) -> Module:
    module = blank(make).requires_grad_(False)
    if not as_stored:
        wanted = module.state_dict()
        weights = {key: weight.to(wanted.get(key, weight).dtype, copy=True) for key, weight in weights.items()}
    module.load_state_dict(weights, assign=True)
    return module.to(device)
