"""A tensor is assigned into a slice of a NumPy array, an implicit conversion with no .numpy() in
the source.
"""

import numpy as np
import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pack_limits(lower, size):
    packed = np.full(size, -np.inf)
    packed[: len(lower)] = lower
    return packed


@pytest.mark.fails_on_gpu(error=TypeError, match="can't convert cuda:0 device type tensor to numpy")
def test_bug():
    lower = torch.tensor([0.5, 2.0], device=DEVICE)
    assert pack_limits(lower, 3).tolist() == [0.5, 2.0, -np.inf]


def test_fixed():
    lower = torch.tensor([0.5, 2.0], device=DEVICE)
    assert pack_limits(lower.cpu().numpy(), 3).tolist() == [0.5, 2.0, -np.inf]
