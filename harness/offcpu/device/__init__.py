"""A simulated CUDA device for torch, in Python. docs/device-internals.md explains how it works."""

import importlib
import os
import sys
from typing import NamedTuple

from offcpu import inherit
from offcpu.device import state
from offcpu.device.outcomes import needs_real_gpu, needs_values
from offcpu.errors import UnsupportedTorch, UsageError
from offcpu.modes import SIMULATED
from offcpu.probe import unsupported_torch

__all__ = ["Activity", "activity", "install", "needs_real_gpu", "needs_values", "reset_peak"]

# Each has an `install()`. `backend` gives "cuda" its new meaning, so it comes first.
_PARTS = (
    "backend",
    "runtime",
    "streams",
    "statistics",
    "rng",
    "attention",
    "rnn",
    "fft",
    "kernels",
    "transfers",
    "layouts",
    "autocast",
    "backward",
    "methods",
    "storage",
    "pinned",
    "parallel",
    "collectives",
    "unsimulated",
    "compiler",
    "torchscript",
    "novalues",
)
_MOST_GPUS = 64  # as many as torch can see


class Activity(NamedTuple):
    """Running totals for this process; take differences."""

    operations: int  # kernels run on the device
    value_reads: int  # times that meta mode was asked for data
    peak_memory: int  # most bytes allocated on any one GPU since `reset_peak`


def install(mode: str, *, gpus: int = 1, memory: int | None = None, tf32: bool = False) -> None:
    """Make "cuda" mean a simulated device, in this process and the Python processes it starts.

    `mode` is "fake" (real values) or "meta" (shapes only). `memory` is each GPU's size in bytes.
    `tf32` rounds matmul and convolution inputs where torch's flags would on an Ampere GPU.
    It can't be undone; calling it again with the same arguments does nothing.
    """
    if mode not in SIMULATED:
        raise UsageError(f"{mode!r} is not a simulated mode; choose fake or meta")
    if not 1 <= gpus <= _MOST_GPUS:
        raise UsageError(f"the number of simulated GPUs must be from 1 to {_MOST_GPUS}, not {gpus}")
    wanted = inherit.describe(mode, gpus=gpus, memory=memory, tf32=tf32)
    if "torch" not in sys.modules:
        os.environ.pop(inherit.VARIABLE, None)  # or importing torch would bring up the parent's
    try:
        import torch
    except ImportError as error:
        raise UnsupportedTorch(f"{mode} mode needs torch: {error}") from error
    if state.described:
        if state.described != wanted:
            raise UsageError(f"a simulated device is up already, with {state.described}")
        return
    if reason := unsupported_torch(torch.__version__):
        raise UnsupportedTorch(reason)
    state.configure(has_values=mode == "fake", gpus=gpus, memory=memory, tf32=tf32)
    for part in _PARTS:
        importlib.import_module(f"{__name__}.{part}").install()
    state.described = os.environ[inherit.VARIABLE] = wanted


def activity() -> Activity:
    """What the device has done so far."""
    peak = max((card.watched_peak for card in state.cards), default=0)
    return Activity(state.operations, state.value_reads, peak)


def reset_peak() -> None:
    """Start a new test: restart `Activity.peak_memory`, leaving torch.cuda's own peak alone."""
    state.made_up_reads = 0
    for card in state.cards:
        card.watched_peak = card.allocated
