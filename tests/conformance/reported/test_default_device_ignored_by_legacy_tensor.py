"""torch.Tensor() is used to discover the default device, but it ignores
torch.set_default_device.
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def default_device():
    torch.set_default_device(DEVICE)
    yield
    torch.set_default_device(None)


def causal_mask(n, device):
    degrees = torch.arange(n, device="cpu").to(device)
    return degrees[:, None] > torch.arange(n)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    assert causal_mask(3, torch.Tensor().device).sum(1).tolist() == [0, 1, 2]


def test_fixed():
    assert causal_mask(3, torch.get_default_device()).sum(1).tolist() == [0, 1, 2]
