"""A gradient hook closes over a CPU mask; the forward pass is fine."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def freeze(weight, mask):
    weight.register_hook(lambda grad: grad * mask)


def freeze_fixed(weight, mask):
    weight.register_hook(lambda grad: grad * mask.to(grad.device))


def check(install):
    layer = nn.Linear(2, 2, bias=False).to(DEVICE)
    install(layer.weight, torch.ones(2, 2).tril())
    loss = layer(torch.tensor([[2.0, 3.0]], device=DEVICE)).sum()
    loss.backward()
    assert layer.weight.grad.tolist() == [[2, 0], [2, 3]]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(freeze)


def test_fixed():
    check(freeze_fixed)
