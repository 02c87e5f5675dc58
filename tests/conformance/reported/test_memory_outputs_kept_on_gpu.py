"""Each validation step's output is stored with its graph, so GPU memory grows with the length of
the epoch.

On a GPU memory_allocated grew by about 20 MiB (out of memory in real runs).
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(keep):
    gain = torch.ones(1, device=DEVICE, requires_grad=True)
    history = []

    def validate():
        batch = torch.full((2**18,), 2.0, device=DEVICE)
        history.append(keep((batch * gain).mean()))

    validate()
    before = torch.cuda.memory_allocated()
    for _ in range(20):
        validate()
    assert torch.cuda.memory_allocated() - before < 2**20
    assert [h.item() for h in history] == pytest.approx([2.0] * 21)


@pytest.mark.fails_on_gpu(error=AssertionError)
def test_bug():
    check(lambda loss: loss)


def test_fixed():
    check(lambda loss: loss.detach().cpu())
