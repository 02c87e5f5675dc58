"""An export wrapper deep-copies one submodule and shares the other, so moving it to the CPU moves
half of the live model.
"""

import copy

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def export(policy):
    return nn.Sequential(policy[0], copy.deepcopy(policy[1])).to("cpu")


def export_fixed(policy):
    return nn.Sequential(copy.deepcopy(policy[0]), copy.deepcopy(policy[1])).to("cpu")


def check(exporter):
    policy = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(3, 1, bias=False)).to(DEVICE)
    for weight in policy.parameters():
        nn.init.ones_(weight)
    assert exporter(policy)(torch.ones(1, 2)).item() == 6
    assert policy(torch.ones(1, 2, device=DEVICE)).item() == 6


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(export)


def test_fixed():
    check(export_fixed)
