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


def save(model: Classifier, path: Path) -> None:
    """Write a checkpoint from which `load` gives the model back as it was."""
    torch.save({"sizes": model.sizes, "state": model.state_dict()}, path)


def load(path: Path) -> Classifier:
    """The model that `save` wrote."""
    checkpoint = torch.load(path)
    # Bug: the weights are copied into a model on the CPU. Loading needs `assign=True`.
    model = Classifier(*checkpoint["sizes"])
    model.load_state_dict(checkpoint["state"])
    return model
