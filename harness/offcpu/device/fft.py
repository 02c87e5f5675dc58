"""Half-precision FFTs, which torch's composite operators refuse on any backend but CUDA."""

from typing import Any

import torch
from torch import Tensor

from offcpu.device import backend, state
from offcpu.device.backend import Kernel

_WIDER = {torch.float16: torch.float32, torch.complex32: torch.complex64}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def install() -> None:
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        for dimensions in ("", "2", "n"):
            backend.replace_composite(f"fft_{kind}{dimensions}", _kernel(f"fft_{kind}{dimensions}"))


def _kernel(name: str) -> Kernel:
    def transform(signal: Tensor, *args: Any) -> Any:
        if signal.dtype not in _WIDER:
            return backend.composite(name, signal, *args)
        state.thread.half_fft = True  # `limits` then holds the sizes to cuFFT's rule
        try:
            result = backend.composite(name, signal.to(_WIDER[signal.dtype]), *args)
        finally:
            state.thread.half_fft = False
        return result.to(_NARROWER[result.dtype])

    return transform
