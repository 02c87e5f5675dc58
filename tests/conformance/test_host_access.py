"""Reading a GPU tensor from Python and NumPy."""

import numpy as np
import pytest
import torch


def test_numpy():
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        torch.ones(2, device="cuda:0").detach().numpy()


def test_np_asarray():
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        np.asarray(torch.ones(2, device="cuda:0"))


def test_np_array_of_scalars():
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        np.mean([torch.tensor(1.0, device="cuda:0"), torch.tensor(2.0, device="cuda:0")])


def test_python_scalars():
    x = torch.tensor([2], device="cuda:0")
    assert (
        x.item() == 2 and x.tolist() == [2] and (float(x) == 2) and bool(x) and ("abc"[x[0]] == "c")
    )


def test_apply():
    with pytest.raises(TypeError, match="only implemented on CPU"):
        torch.ones(2, device="cuda:0").apply_(abs)


def test_map():
    x = torch.ones(2, device="cuda:0")
    with pytest.raises(TypeError, match="only implemented on CPU"):
        x.map_(x.clone(), max)
