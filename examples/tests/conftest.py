"""An ordinary PyTorch test suite: it uses a GPU if there is one, and knows nothing of offcpu."""

import pytest
import torch

from tinytext.model import Classifier


@pytest.fixture
def device():
    torch.manual_seed(0)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def model(device):
    return Classifier(vocabulary=10, width=8, classes=2).to(device)


@pytest.fixture
def tokens(device):
    return torch.tensor([[1, 2, 3, 0], [4, 5, 0, 0], [6, 7, 8, 9]], device=device)


@pytest.fixture
def labels(device):
    return torch.tensor([0, 1, 1], device=device)
