"""A second derivative is taken through a recurrent layer, which cuDNN does not provide."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def curvature(gru, x):
    weight = gru.weight_ih_l0
    (slope,) = torch.autograd.grad(gru(x)[0].square().sum(), weight, create_graph=True)
    return torch.autograd.grad(slope.sum(), weight)[0]


def curvature_fixed(gru, x):
    with torch.backends.cudnn.flags(enabled=False):
        return curvature(gru, x)


def check(product):
    torch.manual_seed(0)
    gru, x = nn.GRU(2, 3), torch.randn(4, 1, 2)
    expected = curvature(gru, x)
    assert expected.abs().max() > 0.01
    got = product(gru.to(DEVICE), x.to(DEVICE))
    torch.testing.assert_close(got.cpu(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.fails_on_gpu(
    error=NotImplementedError, match="the derivative for '_cudnn_rnn_backward' is not implemented"
)
def test_bug():
    check(curvature)


def test_fixed():
    check(curvature_fixed)
