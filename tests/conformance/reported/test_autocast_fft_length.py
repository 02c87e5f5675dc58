"""CPU autocast runs FFTs in float32; CUDA autocast passes half precision to cuFFT, which needs a
power-of-two length.
"""

import math

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(transform):
    series = torch.sin(2 * math.pi * 3 * torch.arange(24, device=DEVICE) / 24).view(24, 1)
    with torch.autocast(DEVICE):
        embedded = F.linear(series, torch.ones(2, 1, device=DEVICE))
        strength = transform(embedded).abs().float().mean(1)
    assert strength.argmax().item() == 3
    assert strength[3].item() == pytest.approx(12, rel=2e-2)


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="cuFFT only supports dimensions whose sizes are powers of two"
)
def test_bug():
    check(lambda h: torch.fft.rfft(h, dim=0))


def test_fixed():
    check(lambda h: torch.fft.rfft(h.float(), dim=0))
