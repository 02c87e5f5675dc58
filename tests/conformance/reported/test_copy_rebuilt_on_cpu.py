"""Pruning builds a new module on the CPU and fills it with copy_, which silently
crosses devices.
"""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def prune(layer, rows, **factory):
    smaller = nn.Linear(layer.in_features, len(rows), bias=False, **factory)
    with torch.no_grad():
        smaller.weight.copy_(layer.weight[rows])
    return smaller


def make_layer():
    layer = nn.Linear(2, 3, bias=False)
    layer.load_state_dict({"weight": torch.arange(6.0).view(3, 2)})
    return layer.to(DEVICE)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    smaller = prune(make_layer(), [0, 2])
    assert smaller(torch.ones(1, 2, device=DEVICE)).tolist() == [[1, 9]]


def test_fixed():
    layer = make_layer()
    smaller = prune(layer, [0, 2], device=layer.weight.device)
    assert smaller(torch.ones(1, 2, device=DEVICE)).tolist() == [[1, 9]]
