"""Memory statistics and running out."""

import gc

import pytest
import torch


@pytest.fixture(autouse=True)
def clean_slate():
    gc.collect()
    torch.cuda.init()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def test_allocations_are_rounded_and_peak_is_kept():
    before = torch.cuda.memory_allocated()
    x = torch.empty(1, device="cuda")
    assert torch.cuda.memory_allocated() == before + 512
    del x
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() == before + 512


def test_cache_is_kept_until_emptied():
    before = torch.cuda.memory_reserved()
    torch.empty(2**26, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_reserved() > before
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_backward_frees_the_graph():
    x = torch.ones(2**16, device="cuda", requires_grad=True)
    before = torch.cuda.memory_allocated()
    loss = x.exp().exp().sum()
    assert torch.cuda.memory_allocated() == before + 2 * x.nbytes + 512
    loss.backward()
    assert torch.cuda.memory_allocated() == before + x.nbytes + 512


def test_too_big_for_any_card():
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory. Tried to allocate"):
        torch.empty(2**46, dtype=torch.uint8, device="cuda")
    row = torch.ones(2**22, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        row[:, None] * row
    assert row.sum().item() == 2**22


def test_summaries():
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties(0).total_memory
    assert "Allocated memory" in torch.cuda.memory_summary()
