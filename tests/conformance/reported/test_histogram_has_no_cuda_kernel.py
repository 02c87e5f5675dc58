"""torch.histogram has no CUDA implementation for any dtype."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def coverage(ranks):
    return torch.histogram(ranks, bins=2, range=(0.0, 1.0)).hist.cumsum(0) / len(ranks)


def coverage_fixed(ranks):
    return coverage(ranks.cpu()).to(ranks.device)


def check(curve):
    assert curve(torch.tensor([0.1, 0.2, 0.3, 0.9], device=DEVICE)).tolist() == [0.75, 1.0]


@pytest.mark.fails_on_gpu(error=NotImplementedError, match="histogram.*from the 'CUDA' backend")
def test_bug():
    check(coverage)


def test_fixed():
    check(coverage_fixed)
