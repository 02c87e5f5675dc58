"""Making tensors on a GPU, and moving them."""

import numpy as np
import pytest
import torch
from torch import nn


def test_like_and_new_follow():
    x = torch.ones(2, device="cuda:0")
    for y in (
        torch.zeros_like(x),
        torch.randn_like(x),
        x.new_zeros(3),
        x.new_tensor([1]),
        x.new_full((1,), 2),
        x.clone(),
    ):
        assert y.device == x.device
    assert (
        torch.zeros_like(x, device="cpu").device.type == "cpu"
        and torch.zeros(x.shape).device.type == "cpu"
    )


def test_to_same_device_is_self():
    x = torch.ones(2, device="cuda:0")
    assert (
        x.to("cuda:0") is x
        and x.to("cuda") is x
        and (torch.as_tensor(x) is x)
        and (x.to("cuda:0", copy=True) is not x)
    )


def test_moves_never_alias():
    a = torch.tensor([1.0])
    b = a.to("cuda:0")
    c = b.cpu()
    a += 1
    c += 5
    assert float(b) == 1 and (not a.is_cuda) and b.is_cuda


def test_legacy_type_names():
    x = torch.ones(2, device="cuda:0")
    assert (
        x.type() == "torch.cuda.FloatTensor"
        and x.type(torch.int64).is_cuda
        and (not x.type(torch.FloatTensor).is_cuda)
    )


def test_tensor_from_gpu_tensor():
    x = torch.ones(2, device="cuda:0")
    assert (
        torch.tensor(x).device.type == "cuda"
        and torch.as_tensor(np.ones(2), device="cuda:0").device.type == "cuda"
    )


def test_legacy_ctor_device():
    with pytest.raises(RuntimeError, match="legacy constructor expects device type"):
        torch.Tensor([1.0], device="cuda:0")


def test_device_context():
    host = torch.ones(2)
    with torch.device("cuda:0"):
        on = [torch.ones(2), torch.tensor([1]), nn.Linear(1, 1).weight]
        off = [
            torch.zeros_like(host),
            torch.from_numpy(np.ones(2)),
            torch.FloatTensor([1]),
            torch.ones(2, device="cpu"),
        ]
    assert all(t.device.type == "cuda" for t in on) and all(t.device.type == "cpu" for t in off)


def test_set_default_device():
    torch.set_default_device("cuda:0")
    try:
        assert torch.arange(2).device.type == "cuda" and torch.get_default_device().type == "cuda"
    finally:
        torch.set_default_device(None)


def test_module_to_keeps_parameter_objects():
    m = nn.BatchNorm1d(2)
    w = m.weight
    w.grad = torch.ones(2)
    m.extra = torch.ones(2)
    assert m.to("cuda:0") is m and m.weight is w and w.is_leaf
    assert (
        w.device.type == w.grad.device.type == m.running_mean.device.type == "cuda"
        and m.extra.device.type == "cpu"
    )


def test_data_assignment_moves():
    p = nn.Parameter(torch.ones(2))
    p.data = p.data.to("cuda:0")
    assert p.device.type == "cuda"
    p.data = torch.zeros(3)
    assert p.device.type == "cpu"


def test_set_storage_across_devices():
    with pytest.raises(RuntimeError, match="storage on different device"):
        torch.ones(2, device="cuda:0").set_(torch.ones(2))


def test_legacy_types():
    x = torch.cuda.FloatTensor([1, 2])
    assert x.is_cuda and x.tolist() == [1, 2]
    assert torch.cuda.LongTensor(2, 3).shape == (2, 3)
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x, torch.FloatTensor)
    assert not isinstance(x.cpu(), torch.cuda.FloatTensor)
    assert x.cpu().type(torch.cuda.DoubleTensor).type() == "torch.cuda.DoubleTensor"
    assert torch.ones(1).type_as(x).is_cuda and x.new(3).is_cuda


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_default_tensor_type():
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    try:
        assert torch.ones(1).type() == "torch.cuda.DoubleTensor"
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


def test_device_names():
    assert torch.ones(1, device=0).device == torch.device("cuda", 0) == torch.device(0)
    assert repr(torch.ones(1).cuda()) == "tensor([1.], device='cuda:0')"
    for name in ("gpu", "CUDA", "cuda0"):
        with pytest.raises(RuntimeError, match=r"device type at start|Invalid device string"):
            torch.ones(1).to(name)


def test_bad_default_device_fails_when_used():
    with torch.device("cuda:99"), pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1)


def test_python_numbers_keep_the_tensors_dtype(same_on_gpu):
    def compute(device):
        x = torch.tensor([1, 5], dtype=torch.int16, device=device)
        y = x.half()
        return x % 3, 7 % x, x / 2, y * 2.5, 2**y, x // 2, x & 1, y.fmod(2), y.copysign(-1), 1 - x

    same_on_gpu(compute)
