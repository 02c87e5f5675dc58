"""A dataset already on the GPU is read by a DataLoader with pin_memory=True, which is skipped
without a GPU.
"""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def batch_sums(series):
    loader = DataLoader(TensorDataset(series), batch_size=2, pin_memory=True)
    return [x.to(DEVICE).sum().item() for (x,) in loader]


@pytest.mark.fails_on_gpu(
    error=RuntimeError,
    match="cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be pinned",
)
def test_bug():
    assert batch_sums(torch.arange(4.0).view(4, 1).to(DEVICE)) == [1, 5]


def test_fixed():
    assert batch_sums(torch.arange(4.0).view(4, 1)) == [1, 5]
