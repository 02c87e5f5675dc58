"""Adagrad allocates its accumulators in its constructor, so building it before Module.to leaves
them on the CPU.
"""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(model, optimizer):
    nn.init.ones_(model.weight)
    model(torch.ones(1, 2, device=DEVICE)).sum().backward()
    optimizer.step()
    assert model.weight.flatten().tolist() == pytest.approx([0.5, 0.5], abs=1e-5)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.5)
    check(model.to(DEVICE), optimizer)


def test_fixed():
    model = nn.Linear(2, 1, bias=False).to(DEVICE)
    check(model, torch.optim.Adagrad(model.parameters(), lr=0.5))
