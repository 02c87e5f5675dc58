"""Training, scoring and checkpoints."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tinytext.model import Classifier


def fit(model: nn.Module, tokens: Tensor, labels: Tensor, steps: int) -> Tensor:
    """Train on one batch, and return the loss at each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def confusion_matrix(predicted: Tensor, labels: Tensor, classes: int) -> np.ndarray:
    """How often each class (the row) was taken for each class (the column)."""
    pairs = labels * classes + predicted
    # Bug: NumPy can't read a GPU's memory. It needs `.cpu()` first.
    return np.bincount(pairs.numpy(), minlength=classes**2).reshape(classes, classes)


def save_words(model: Classifier, path: Path) -> None:
    """Write the model's word vectors, for another model to start from."""
    torch.save(model.words.weight.detach(), path)


def load_words(model: Classifier, path: Path) -> None:
    """Give the model the word vectors that `save_words` wrote."""
    # Bug: the vectors stay on the CPU. It needs `map_location=model.words.weight.device`.
    vectors = torch.load(path, map_location="cpu")
    model.words = nn.Embedding.from_pretrained(vectors, padding_idx=0)
