"""A prior registers its scale as a buffer, but its inner distribution keeps the tensor from before
the move.

On a GPU the sample's device is cpu, the module's is cuda:0.
"""

import math

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Prior(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale))
        self.inner = torch.distributions.HalfNormal(self.scale)

    def sample(self, n):
        return self.inner.sample((n,))


class PriorFixed(Prior):
    def sample(self, n):
        return torch.distributions.HalfNormal(self.scale).sample((n,))


def check(prior):
    draws = prior.to(DEVICE).sample(20000)
    assert draws.mean().item() == pytest.approx(2 * math.sqrt(2 / math.pi), rel=0.05)
    assert draws.device == prior.scale.device


@pytest.mark.fails_on_gpu(error=AssertionError)
def test_bug():
    check(Prior(2.0))


def test_fixed():
    check(PriorFixed(2.0))
