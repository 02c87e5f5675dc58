"""Input attribution differentiates an LSTM in eval mode, which cuDNN refuses."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def saliency(lstm, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(lstm.eval()(x)[0][-1].sum(), x)[0]


def saliency_fixed(lstm, x):
    with torch.backends.cudnn.flags(enabled=False):
        return saliency(lstm, x)


def check(explain):
    torch.manual_seed(0)
    lstm, x = nn.LSTM(3, 4), torch.randn(5, 1, 3)
    expected = saliency(lstm, x)
    assert expected.abs().max() > 0.01
    got = explain(lstm.to(DEVICE), x.to(DEVICE))
    torch.testing.assert_close(got.cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="cudnn RNN backward can only be called in training mode"
)
def test_bug():
    check(saliency)


def test_fixed():
    check(saliency_fixed)
