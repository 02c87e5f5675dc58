"""Convolutions kept in a Python list are not submodules and stay on the CPU."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Stack(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.layers = container(nn.Conv1d(1, 1, 2, bias=False) for _ in range(2))
        for layer in self.layers:
            nn.init.ones_(layer.weight)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def check(model):
    x = torch.tensor([[[1.0, 2.0, 3.0, 4.0]]], device=DEVICE)
    assert model.to(DEVICE)(x).flatten().tolist() == pytest.approx([8, 12], rel=1e-3)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="should be the same|same device")
def test_bug():
    check(Stack(list))


def test_fixed():
    check(Stack(nn.ModuleList))
