"""A helper picks "cuda" whenever a GPU exists, although its caller's data is on the CPU."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def add_offsets(x):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return x + torch.arange(len(x), device=device)


def add_offsets_fixed(x):
    return x + torch.arange(len(x), device=x.device)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    assert add_offsets(torch.ones(3)).tolist() == [1, 2, 3]


def test_fixed():
    for device in ("cpu", DEVICE):
        assert add_offsets_fixed(torch.ones(3, device=device)).tolist() == [1, 2, 3]
