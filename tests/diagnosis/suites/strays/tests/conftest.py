import pytest
import torch


@pytest.fixture
def x():
    return torch.ones(4, device="cuda")


@pytest.fixture(scope="session")
def shared():
    return torch.ones(4)  # shared


@pytest.fixture(scope="module")
def broken():
    return torch.ones(4, device="cuda") + torch.ones(4)  # broken-fixture
