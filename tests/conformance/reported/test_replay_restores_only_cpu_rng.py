"""A step is replayed after restoring only the CPU generator, so GPU dropout draws a different
mask.

On a GPU the replayed output differs from the first (silent in real code).
"""

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def step():
    return F.dropout(torch.ones(512, device=DEVICE), 0.5)


@pytest.mark.fails_on_gpu(error=AssertionError)
def test_bug():
    saved = torch.get_rng_state()
    first = step()
    torch.set_rng_state(saved)
    assert torch.equal(step(), first)


def test_fixed():
    saved = torch.get_rng_state()
    saved_gpu = torch.cuda.get_rng_state() if torch.cuda.is_available() else None
    first = step()
    torch.set_rng_state(saved)
    if saved_gpu is not None:
        torch.cuda.set_rng_state(saved_gpu)
    assert torch.equal(step(), first)
    assert set(first.tolist()) == {0.0, 2.0}
