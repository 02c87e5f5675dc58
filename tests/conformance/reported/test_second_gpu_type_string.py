"""A target is matched to its input by tensor type, which names CUDA but not which GPU."""

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECOND = "cuda:1" if torch.cuda.device_count() > 1 else DEVICE


def realness_loss(logits):
    return F.mse_loss(logits, torch.ones(logits.shape).type(logits.type()))


def realness_loss_fixed(logits):
    return F.mse_loss(logits, torch.ones_like(logits))


@pytest.mark.two_gpus
@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    assert realness_loss(torch.tensor([0.0, 3.0], device=SECOND)).item() == 2.5


def test_fixed():
    assert realness_loss_fixed(torch.tensor([0.0, 3.0], device=SECOND)).item() == 2.5
