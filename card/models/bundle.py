"""A model with all that belongs to it, and the folder that stores it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.models.config import ModelConfig
from card.models.draft_head import DraftHead
from card.models.transformer import Transformer
from card.records import staged

Module = TypeVar("Module", bound=nn.Module)
_WEIGHTS, _HEAD_WEIGHTS = "model.safetensors", "draft_head.safetensors"


@dataclass(frozen=True)
class Bundle:
    config: ModelConfig
    tokenizer: Tokenizer
    transformer: Transformer
    head: DraftHead | None = None

    def save(self, folder: Path) -> None:
        """Weights are stored in fp16, so the fast fp16 kernels later hold them without rounding."""
        with staged(folder) as draft:
            draft.mkdir()
            self.config.write(draft)
            self.tokenizer.save(draft)
            for name, module in (_WEIGHTS, self.transformer), (_HEAD_WEIGHTS, self.head):
                if module is not None:
                    weights = {key: weight.to("cpu", torch.float16) for key, weight in module.state_dict().items()}
                    (draft / name).write_bytes(save(weights))

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Bundle":
        config = ModelConfig.read(folder)
        try:
            tokenizer = Tokenizer.load(folder, config.start_token, config.tokenizer_hash)
            transformer = _filled(Transformer(config.architecture), folder / _WEIGHTS, device)
            head = _filled(DraftHead(config.draft_head), folder / _HEAD_WEIGHTS, device) if config.draft_head else None
        except (OSError, SafetensorError) as error:
            raise UserError(f"The model in {folder} is damaged: {error}. Restore it, or train it again.") from None
        return cls(config, tokenizer, transformer, head)


def _filled(module: Module, path: Path, device: torch.device) -> Module:
    module.load_state_dict(load_file(path))
    return module.requires_grad_(False).to(device)
