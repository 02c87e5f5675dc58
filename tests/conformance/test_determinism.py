"""Deterministic mode."""

import pytest
import torch
import torch.nn.functional as F


@pytest.fixture(autouse=True)
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_histc():
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        torch.ones(2, device="cuda:0").histc(2, 0, 2)


def test_bincount_weights():
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        torch.tensor([0, 1], device="cuda:0").bincount(torch.ones(2, device="cuda:0"))


def test_adaptive_pool_backward():
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        F.adaptive_avg_pool2d(
            torch.ones(1, 1, 3, 3, device="cuda:0", requires_grad=True), 2
        ).sum().backward()


def test_grid_sample_backward():
    x = torch.ones(1, 1, 2, 2, device="cuda:0", requires_grad=True)
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        F.grid_sample(
            x, torch.zeros(1, 1, 1, 2, device="cuda:0"), align_corners=False
        ).sum().backward()


def test_allowed_on_gpu():
    x = torch.ones(2, device="cuda:0")
    i = torch.tensor([0, 0], device="cuda:0")
    x.index_add(0, i, x)
    x.scatter_add(0, i, x)
    x.median()
    i.bincount()
    F.adaptive_avg_pool2d(torch.ones(1, 1, 3, 3, device="cuda:0"), 2)
