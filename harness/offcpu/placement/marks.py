"""Which tensors were placed automatically. Doesn't import torch."""

from typing import Any
from weakref import WeakSet

# Storages, not tensors: views share them, and torch refuses to swap a tensor that has a weak
# reference. An attribute would travel into the user's checkpoints.
_placed: WeakSet[Any] = WeakSet()


def mark(tensor: Any) -> None:
    if (storage := _storage(tensor)) is not None:
        _placed.add(storage)


def was_placed(tensor: Any) -> bool:
    """Whether `--auto-place` put this tensor, or the one that it is a view of, on the device."""
    return bool(_placed) and _storage(tensor) in _placed


def _storage(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage()
    except (AttributeError, RuntimeError):  # no tensor, or one without a storage, such as a sparse
        return None
