"""Saving a checkpoint calls Module.cpu(), which moves the live model; the next step fails."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def save(model, path):
    torch.save(model.cpu().state_dict(), path)


def save_fixed(model, path):
    torch.save({name: value.cpu() for name, value in model.state_dict().items()}, path)


def check(write, path):
    model = nn.Linear(2, 1, bias=False).to(DEVICE)
    nn.init.constant_(model.weight, 2.0)
    x = torch.ones(1, 2, device=DEVICE)
    for _ in range(2):
        assert model(x).item() == 4
        write(model, path)
    assert torch.load(path)["weight"].tolist() == [[2, 2]]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug(tmp_path):
    check(save, tmp_path / "model.pt")


def test_fixed(tmp_path):
    check(save_fixed, tmp_path / "model.pt")
