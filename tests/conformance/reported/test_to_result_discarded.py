"""Tensor.to is called as if it worked in place and its result is thrown away."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def weighted_loss(losses, weights):
    weights.to(losses.device)
    return (losses * weights).sum()


def weighted_loss_fixed(losses, weights):
    weights = weights.to(losses.device)
    return (losses * weights).sum()


def check(reduce):
    losses = torch.tensor([2.0, 4.0], device=DEVICE)
    assert reduce(losses, torch.tensor([0.25, 0.75])).item() == 3.5


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(weighted_loss)


def test_fixed():
    check(weighted_loss_fixed)
