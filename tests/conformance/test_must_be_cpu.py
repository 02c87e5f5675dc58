"""Arguments that must stay on the CPU."""

import pytest
import torch
from torch import nn


def test_pack_cpu_lengths():
    p = nn.utils.rnn.pack_padded_sequence(
        torch.ones(2, 2, 1, device="cuda:0"), torch.tensor([2, 1])
    )
    y, n = nn.utils.rnn.pad_packed_sequence(p)
    assert (
        p.data.device.type == y.device.type == "cuda"
        and p.batch_sizes.device.type == n.device.type == "cpu"
    )


def test_tensor_split_gpu_indices():
    with pytest.raises(RuntimeError, match="to be on cpu"):
        torch.ones(4, device="cuda:0").tensor_split(torch.tensor([1], device="cuda:0"))


def test_tensor_split_cpu_indices():
    a, b = torch.ones(4, device="cuda:0").tensor_split(torch.tensor([1]))
    assert a.device.type == "cuda" and b.shape == (3,)


def test_set_rng_state_gpu():
    with pytest.raises(TypeError, match=r"must be a torch.ByteTensor"):
        torch.set_rng_state(torch.get_rng_state().to("cuda:0"))


def test_cuda_set_rng_state_gpu():
    with pytest.raises(TypeError, match=r"must be a torch.ByteTensor"):
        torch.cuda.set_rng_state(torch.cuda.get_rng_state().to("cuda:0"))


def test_pin_gpu_tensor():
    with pytest.raises(RuntimeError, match="cannot pin"):
        torch.ones(2, device="cuda:0").pin_memory()
