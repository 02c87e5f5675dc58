"""Recurrent layers, with cuDNN and without."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(3, 4, proj_size=2, bias=False),
    "gru": lambda: nn.GRU(3, 4, 2),
    "tanh": lambda: nn.RNN(3, 4),
    "relu": lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False),
}


@pytest.mark.parametrize("cudnn", [True, False])
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("kind", LAYERS)
def test_values_and_gradients(same_on_gpu, kind, packed, cudnn):
    def compute(device):
        layer = LAYERS[kind]().to(device)
        x = torch.randn(3, 3, 3).to(device).requires_grad_()
        with torch.backends.cudnn.flags(enabled=cudnn, allow_tf32=False):
            output, hidden = layer(pack_padded_sequence(x, [3, 2, 1]) if packed else x)
            output = output.data if packed else output
            loss = output.square().sum() + hidden[-1].sum()
            loss.backward(retain_graph=True)
            loss.backward()
        return output, hidden, x.grad, [p.grad for p in layer.parameters()]

    same_on_gpu(compute)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_cells(same_on_gpu, kind):
    def compute(device):
        cell, x = kind(3, 4).to(device), torch.randn(2, 3).to(device)
        state = cell(x, cell(x))
        sum(part.square().sum() for part in state).backward()
        return state, [p.grad for p in cell.parameters()]

    same_on_gpu(compute)


def test_dropout_between_layers_is_the_same_in_backward():
    layer = nn.RNN(1, 8, 2, nonlinearity="relu", bias=False, dropout=0.5).cuda()
    for weight in layer.parameters():
        nn.init.constant_(weight, 0.25)
    x = torch.ones(1, 64, 1, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        output = layer(x)[0].sum(2, keepdim=True)
    output.sum().backward()
    assert output.unique().numel() > 1
    torch.testing.assert_close(x.grad, output.detach(), atol=1e-2, rtol=1e-2)


def test_mixed_dtypes():
    hidden = torch.zeros(1, 1, 2, device="cuda", dtype=torch.float64)
    with pytest.raises(RuntimeError, match="not the same dtype"):
        nn.GRU(2, 2).cuda()(torch.ones(1, 1, 2, device="cuda"), hidden)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_runs_cudnn_in_float16(dtype):
    with torch.autocast("cuda", dtype):
        output, _ = nn.LSTM(2, 2).cuda()(torch.ones(1, 1, 2, device="cuda"))
    assert output.dtype == torch.float16


def test_inference_mode():
    layer = nn.LSTM(2, 3).cuda()
    with torch.inference_mode():
        assert layer(torch.ones(4, 1, 2, device="cuda"))[0].shape == (4, 1, 3)
