"""A default recurrent state is made with torch.zeros and no device, then concatenated with the
input.
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def join_state(x, width, state=None):
    if state is None:
        state = torch.zeros(len(x), width)
    return torch.cat([x, state], dim=1)


def join_state_fixed(x, width, state=None):
    if state is None:
        state = x.new_zeros(len(x), width)
    return torch.cat([x, state], dim=1)


def check(join):
    x = torch.tensor([[1.0], [2.0]], device=DEVICE)
    assert join(x, 2).tolist() == [[1, 0, 0], [2, 0, 0]]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(join_state)


def test_fixed():
    check(join_state_fixed)
