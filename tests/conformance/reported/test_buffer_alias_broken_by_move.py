"""A loss shares its class weights with the caller's tensor on the CPU but holds a copy on a GPU,
so in-place edits are lost.

On a GPU the loss still uses the old weights (silent in real code).
"""

import math

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def total(criterion):
    return criterion(torch.zeros(2, 2, device=DEVICE), torch.tensor([0, 1], device=DEVICE)).item()


@pytest.mark.fails_on_gpu(error=AssertionError)
def test_bug():
    weights = torch.tensor([1.0, 2.0])
    criterion = nn.CrossEntropyLoss(weights, reduction="sum").to(DEVICE)
    weights.mul_(2)
    assert total(criterion) == pytest.approx(6 * math.log(2), rel=1e-4)


def test_fixed():
    criterion = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0]), reduction="sum").to(DEVICE)
    criterion.weight.mul_(2)
    assert total(criterion) == pytest.approx(6 * math.log(2), rel=1e-4)
