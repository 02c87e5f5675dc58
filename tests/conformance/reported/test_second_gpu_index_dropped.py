"""A config remembers only device.type, so inputs sent to it land on the first GPU and not the
model's.
"""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECOND = "cuda:1" if torch.cuda.device_count() > 1 else DEVICE


def load(device):
    return nn.Embedding.from_pretrained(torch.eye(3)).to(device), {"device": device.type}


def load_fixed(device):
    return nn.Embedding.from_pretrained(torch.eye(3)).to(device), {"device": str(device)}


def check(loader):
    model, config = loader(torch.device(SECOND))
    assert model(torch.tensor([2, 0]).to(config["device"])).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.two_gpus
@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(load)


def test_fixed():
    check(load_fixed)
