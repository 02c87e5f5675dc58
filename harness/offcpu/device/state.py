"""The simulated machine: its settings, its GPUs and what has happened on them."""

import threading

from offcpu.device.memory import Card

# Without --fake-memory, a card as big as an A100; meta mode is for models of any size.
_FAKE_MEMORY = 80 * 2**30
_META_MEMORY = 16 * 2**40

described = ""  # the settings that the device came up with; empty until it has
values = True  # False in meta mode
round_to_tf32 = False
cards: list[Card] = []

operations = 0
value_reads = 0
made_up_reads = 0  # in this test
driver_awake = False
bad_fork = False  # this process was forked after the driver woke


class _Thread(threading.local):
    device = 0  # CUDA's current device
    computing_on = 0  # the GPU whose kernel is running
    half_fft = False  # the running FFT stands in for one in half precision
    hook_error: BaseException | None = None  # on its way out of a backward pass


thread = _Thread()


def configure(*, has_values: bool, gpus: int, memory: int | None, tf32: bool) -> None:
    global values, round_to_tf32
    values, round_to_tf32 = has_values, tf32
    size = memory or (_FAKE_MEMORY if has_values else _META_MEMORY)
    cards[:] = [Card(index, size) for index in range(gpus)]
