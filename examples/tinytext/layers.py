"""Layers over batches of token ids, in which 0 is padding."""

import torch
from torch import Tensor, nn


class SinusoidalPositions(nn.Module):
    """Adds a fixed wave for each position."""

    def __init__(self, width: int, longest: int = 128) -> None:
        super().__init__()
        angles = torch.arange(longest)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("waves", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.waves[: vectors.shape[1]]


class LearnedPositions(nn.Module):
    """Adds a trained vector for each position."""

    def __init__(self, width: int, longest: int = 128) -> None:
        super().__init__()
        self.table = nn.Embedding(longest, width)

    def forward(self, vectors: Tensor) -> Tensor:
        # Bug: the index is made on the CPU. It needs `device=vectors.device`.
        positions = torch.arange(vectors.shape[1])
        return vectors + self.table(positions)


class AttentionPool(nn.Module):
    """Sums up each text as a weighted mean of its tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, vectors: Tensor, padding: Tensor) -> Tensor:
        scores = self.score(vectors).masked_fill(padding[..., None], -1e4)
        return (scores.softmax(dim=1) * vectors).sum(dim=1)


class BalancedLoss(nn.Module):
    """Cross entropy in which rare classes count for more."""

    def __init__(self, class_counts: list[int]) -> None:
        super().__init__()
        # Bug: `.to()` doesn't move a plain attribute. It needs `register_buffer`.
        self.weights = 1 / torch.tensor(class_counts)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits, labels, weight=self.weights)
