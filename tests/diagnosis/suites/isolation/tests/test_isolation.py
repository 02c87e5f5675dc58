import os
import time
from pathlib import Path

import pytest
import torch

CALLS = []


def mismatch():
    return torch.ones(4, device="cuda") + torch.ones(4)  # mismatch


@pytest.fixture(autouse=True)
def count_runs(request):
    with open("runs.txt", "a") as runs:
        print(request.node.name, file=runs)


def test_changes_state():
    torch.manual_seed(0)
    CALLS.append("before")
    print("said once")
    mismatch()
    CALLS.append("after")
    torch.rand(3)
    print("never said")


def test_sees_no_change():
    assert CALLS == ["before"]
    assert torch.equal(torch.rand(3), torch.rand(3, generator=torch.Generator().manual_seed(0)))


def test_wrong_values():
    assert torch.ones(1, device="cuda").item() == 2


def test_hangs_later():
    mismatch()
    Path("hung.pid").write_text(str(os.getpid()))
    time.sleep(1000)


def test_dies_later():
    mismatch()
    os._exit(3)


class Forgetful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bank = torch.ones(4)

    def forward(self, x):
        return x * self.bank  # forgetful


def test_fails_only_after_others():
    if CALLS:
        Forgetful().cuda()(torch.ones(4, device="cuda"))


def test_last_to_be_traced():
    mismatch()


def test_crashes():
    os._exit(3)
