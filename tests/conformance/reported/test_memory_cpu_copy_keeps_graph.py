"""Predictions are copied to the CPU without detaching, so their graphs pin every GPU batch until
memory runs out.
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def small_card():
    if not torch.cuda.is_available():
        yield
        return
    torch.cuda.empty_cache()
    budget = torch.cuda.memory_reserved() + 64 * 2**20
    torch.cuda.set_per_process_memory_fraction(
        budget / torch.cuda.get_device_properties(0).total_memory
    )
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def predict_all():
    gain = torch.ones(1, device=DEVICE, requires_grad=True)
    results = []
    for i in range(100):
        batch = torch.full((2**19,), float(i), device=DEVICE)
        results.append((batch * gain).mean().cpu())
    return torch.stack(results).tolist()


@pytest.mark.fails_on_gpu(error=torch.OutOfMemoryError, match="CUDA out of memory")
def test_bug():
    assert predict_all() == pytest.approx(list(range(100)), rel=1e-4)


def test_fixed():
    with torch.no_grad():
        assert predict_all() == pytest.approx(list(range(100)), rel=1e-4)
