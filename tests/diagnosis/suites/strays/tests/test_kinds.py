import pytest
import torch
from torch.utils.data import DataLoader


def test_missing_dtype(x):
    x.long()[None] @ x.long()[:, None]  # integer-matmul


def test_memory():
    torch.empty(2**45, device="cuda")  # huge


def test_values(x):
    assert x.sum().item() == 5  # sum


def test_other(x):
    x.view(5)  # shape


def test_autocast(x):
    with torch.autocast("cuda"):
        torch.nn.functional.binary_cross_entropy(x, x)  # bce


def test_dtypes(x):
    torch.dot(x, x.half())  # dot


def test_ordinal(x):
    x.to("cuda:99")  # ordinal


def collate(rows):
    return torch.tensor(rows, device="cuda")  # collate


@pytest.mark.filterwarnings("ignore")
def test_fork(x):
    list(DataLoader([1], collate_fn=collate, num_workers=1, multiprocessing_context="fork"))
