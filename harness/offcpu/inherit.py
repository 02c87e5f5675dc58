"""Child processes get their parent's simulated device.

`offcpu.pth` calls `adopt_parent_device` at interpreter start, and only if the variable is set.
A child that never imports torch pays nothing more.
"""

import importlib
import json
import os
from typing import Any

from offcpu.importhooks import when_imported

VARIABLE = "OFFCPU_DEVICE"


def describe(mode: str, *, gpus: int = 1, memory: int | None = None, tf32: bool = False) -> str:
    """The value of `VARIABLE` that gives a process this device."""
    return json.dumps({"mode": mode, "gpus": gpus, "memory": memory, "tf32": tf32})


def adopt_parent_device() -> None:
    """Bring the device up as soon as torch is imported."""
    when_imported("torch", _install)


def receive_tensor(*parts: Any) -> Any:
    """Unpickle a device tensor, in a process that may not have imported torch yet."""
    importlib.import_module("torch")
    return importlib.import_module("offcpu.device.storage").rebuild(*parts)


def _install(torch: object) -> None:
    # Read only now: a pytest started by a test may have chosen a mode of its own meanwhile.
    if described := os.environ.get(VARIABLE):
        from offcpu import device

        device.install(**json.loads(described))
