"""Parameter.to returns the parameter itself on the CPU and a plain copy on a GPU, so it is never
registered.

On a GPU 'gain' is missing from state_dict (silent in real code).
"""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Gain(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(2)).to(device)


class GainFixed(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(2, device=device))


def check(module):
    assert list(module.state_dict()) == ["gain"]
    module.gain.sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.25).step()
    assert module.gain.tolist() == [0.75, 0.75]


@pytest.mark.fails_on_gpu(error=AssertionError)
def test_bug():
    check(Gain(DEVICE))


def test_fixed():
    check(GainFixed(DEVICE))
