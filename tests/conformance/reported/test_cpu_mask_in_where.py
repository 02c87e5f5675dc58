"""A per-sample mask sampled on the CPU is legal as an index but not as the condition of
torch.where.
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def flip_some(images, chosen):
    return torch.where(chosen[:, None], images.flip(-1), images)


def flip_some_fixed(images, chosen):
    return torch.where(chosen.to(images.device)[:, None], images.flip(-1), images)


def check(augment):
    images = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=DEVICE)
    chosen = torch.bernoulli(torch.tensor([1.0, 0.0])).bool()
    assert images[chosen].tolist() == [[1, 2]]
    assert augment(images, chosen).tolist() == [[2, 1], [3, 4]]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(flip_some)


def test_fixed():
    check(flip_some_fixed)
