"""torch.stft is given a window built without a device."""

import math

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def spectrum(wave):
    return torch.stft(
        wave, 32, window=torch.hann_window(32), center=False, return_complex=True
    ).abs()


def spectrum_fixed(wave):
    window = torch.hann_window(32, device=wave.device)
    return torch.stft(wave, 32, window=window, center=False, return_complex=True).abs()


def check(analyse):
    tone = torch.sin(2 * math.pi * torch.arange(128, device=DEVICE) * 4 / 32)
    peak, where = analyse(tone).mean(-1).max(0)
    assert where.item() == 4
    assert peak.item() == pytest.approx(8.0, rel=1e-3)


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="stft input and window must be on the same device"
)
def test_bug():
    check(spectrum)


def test_fixed():
    check(spectrum_fixed)
