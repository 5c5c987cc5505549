"""Cross-entropy through the output matrix, without ever holding all the logits of a large vocabulary."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_LOGITS = {"cpu": 2**24, "cuda": 2**28}


def _weighted(hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    wanted = _taught(targets, matrix) if targets.is_floating_point() else targets
    return (F.cross_entropy(F.linear(hidden, matrix).float(), wanted, reduction="none") * weights).sum()


def _taught(teacher: Tensor, matrix: Tensor) -> Tensor:
    return F.linear(teacher, matrix.detach()).float().softmax(-1)


class Piece(nn.Module):
    """Some rows' loss, and its gradients by the hidden states and by the matrix."""

    def forward(self, hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        hidden = hidden.to(matrix.dtype)
        logits = F.linear(hidden, matrix).float()
        total = logits.logsumexp(-1, keepdim=True)
        if targets.is_floating_point():
            wanted = _taught(targets, matrix)
            hit = (wanted * logits).sum(-1, keepdim=True)
        else:
            wanted = (torch.arange(len(matrix), device=matrix.device) == targets[:, None]).float()
            hit = logits.gather(-1, targets[:, None])
        error = (((logits - total).exp() - wanted) * weights[:, None]).to(matrix.dtype)
        return ((total - hit)[:, 0] * weights).sum(), error @ matrix, error.T @ hidden


class _InPieces(torch.autograd.Function):
    """Each piece's gradients are taken at once, so its logits are neither kept nor computed twice."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, matrix: Tensor, piece: Piece, count: int, *rest: Tensor) -> Tensor:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrix.dtype
        narrow, losses = matrix.detach().to(dtype), []
        by_hidden, by_matrix = torch.empty_like(hidden), torch.zeros_like(matrix)
        for place, rows, *others in zip(*(each.chunk(count) for each in (by_hidden, hidden, *rest)), strict=True):
            loss, by_rows, by_narrow = piece(rows.detach(), narrow, *others)
            place.copy_(by_rows)
            by_matrix += by_narrow
            losses.append(loss)
        context.save_for_backward(by_hidden, by_matrix)
        return torch.stack(losses).sum()

    @staticmethod
    def backward(context: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(scale[0] * each for each in context.saved_tensors), None, None, None, None


class OutputLoss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.piece = Piece()

    def forward(self, hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Σ w_n · CE_n over `hidden` [B, T, width].

        `targets` are tokens [B, T], or the hidden states [B, T, width] whose predictions are to be matched.
        """
        hidden, targets, weights = (each.flatten(0, 1) for each in (hidden, targets, weights))
        count = piece_count(len(hidden), len(matrix), hidden.device)
        if count == 1:
            return _weighted(hidden, matrix, targets, weights)
        return _InPieces.apply(hidden, matrix, self.piece, count, targets, weights)


def piece_count(rows: int, vocab_size: int, device: torch.device) -> int:
    """A power of two, so that the pieces mostly have one shape."""
    return 1 << ((rows * vocab_size - 1) // MOST_LOGITS[device.type]).bit_length()
