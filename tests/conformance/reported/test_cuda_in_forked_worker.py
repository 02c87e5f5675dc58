"""The collate function builds its batch on the device, and runs in a forked DataLoader worker."""

import pytest
import torch
from torch.utils.data import DataLoader

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def collate(rows):
    return torch.tensor(rows, device=DEVICE)


def collate_fixed(rows):
    return torch.tensor(rows)


def check(collate_fn):
    scale = torch.tensor([1, 10], device=DEVICE)
    rows = [[1, 2], [3, 4], [5, 6], [7, 8]]
    loader = DataLoader(
        rows, batch_size=2, collate_fn=collate_fn, num_workers=1, multiprocessing_context="fork"
    )
    assert [(b.to(DEVICE) * scale).sum().item() for b in loader] == [64, 152]


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"
)
def test_bug():
    check(collate)


def test_fixed():
    check(collate_fixed)
