"""binary_cross_entropy is upcast by CPU autocast but banned by CUDA autocast."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(loss_fn):
    head = nn.Linear(4, 1, bias=False).to(DEVICE)
    with torch.autocast(DEVICE):
        loss = loss_fn(head(torch.zeros(3, 4, device=DEVICE)), torch.ones(3, 1, device=DEVICE))
    assert loss.item() == pytest.approx(math.log(2), rel=1e-2)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="unsafe to autocast")
def test_bug():
    check(lambda logits, target: F.binary_cross_entropy(logits.sigmoid(), target))


def test_fixed():
    check(F.binary_cross_entropy_with_logits)
