"""Indexing and assignment across devices."""

import pytest
import torch


def test_index_with_cpu_mask():
    y = torch.tensor([1, 2], device="cuda:0")[torch.tensor([False, True])]
    assert y.device.type == "cuda" and y.tolist() == [2]


def test_index_with_both_devices():
    y = torch.eye(2, device="cuda:0")[torch.arange(2), torch.tensor([0, 0], device="cuda:0")]
    assert y.device.type == "cuda" and y.tolist() == [1, 0]


def test_index_cpu_with_gpu_indices():
    with pytest.raises(RuntimeError, match="indices should be either on cpu or on the same device"):
        torch.ones(3)[torch.tensor([0], device="cuda:0")]


def test_index_cpu_with_gpu_scalar():
    y = torch.tensor([5, 6])[torch.tensor(1, device="cuda:0")]
    assert y.device.type == "cpu" and int(y) == 6


def test_setitem_cpu_values():
    x = torch.zeros(3, device="cuda:0")
    with pytest.raises(RuntimeError, match="same device"):
        x[[0, 1]] = torch.ones(2)


def test_setitem_cpu_scalar_value():
    x = torch.zeros(3, device="cuda:0")
    x[torch.tensor([0, 1])] = torch.tensor(4.0)
    assert x.tolist() == [4, 4, 0]


def test_index_put_cpu_one_element_value():
    with pytest.raises(RuntimeError, match="same device"):
        torch.zeros(3, device="cuda:0").index_put_(
            (torch.tensor([0], device="cuda:0"),), torch.tensor([4.0])
        )


def test_setitem_cpu_mask():
    x = torch.zeros(2, device="cuda:0")
    x[torch.tensor([True, False])] = 7
    assert x.tolist() == [7, 0]


def test_setitem_cpu_with_gpu_indices():
    x = torch.zeros(3)
    x[torch.tensor([0, 2], device="cuda:0")] = 1
    assert x.device.type == "cpu" and x.sum() == 2


def test_slice_assign_both_ways():
    x = torch.zeros(3, device="cuda:0")
    x[:2] = torch.ones(2)
    y = torch.zeros(2, 3)
    y[0] = x
    assert x.device.type == "cuda" and y.device.type == "cpu" and (y[0].tolist() == [1, 1, 0])


def test_slice_iadd_cpu():
    x = torch.zeros(3, device="cuda:0")
    with pytest.raises(RuntimeError, match="same device"):
        x[:2] += torch.ones(2)


def test_index_select_cpu_index():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="cuda:0").index_select(0, torch.tensor([0]))


def test_scatter_cpu_index():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="cuda:0").scatter(0, torch.tensor([0]), 2.0)


def test_index_add_cpu_index():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="cuda:0").index_add(
            0, torch.tensor([0]), torch.ones(1, device="cuda:0")
        )


def test_masked_select_cpu_mask():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda:0").masked_select(torch.tensor([True, False]))
