"""A filter bank is kept as a plain attribute, so Module.to leaves it behind."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pair_sums():
    return torch.eye(2).repeat_interleave(2, dim=0)


class Bands(nn.Module):
    def __init__(self):
        super().__init__()
        self.bank = pair_sums()

    def forward(self, power):
        return power @ self.bank


class BandsFixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("bank", pair_sums())

    def forward(self, power):
        return power @ self.bank


def check(module):
    power = torch.tensor([[1.0, 2.0, 3.0, 4.0]], device=DEVICE)
    assert module.to(DEVICE)(power).tolist() == [[3, 7]]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(Bands())


def test_fixed():
    check(BandsFixed())
