"""Device tensors and the host tensors behind them.

A device tensor is a plain `torch.Tensor` whose storage carries a `Block`. The block owns the host
memory: CPU storage in fake mode, meta storage in meta mode. Going either way copies nothing.
Everything here expects `__torch_function__` to be switched off.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from offcpu.device import state
from offcpu.device.backend import CPU_KEYS, C, Kernel, cuda_error, operator
from offcpu.device.memory import Card, round_up

HOST = torch.device("cpu" if state.values else "meta")
Layout = tuple[torch.dtype, torch.Size, tuple[int, ...], Any]

_blank = C._acc.create_empty_tensor
_storage_at = C._construct_storage_from_data_pointer
_nbytes = C.StorageBase.nbytes
_set_storage = operator("set_.source_Storage_storage_offset")._handle.redispatch_boxed
_new_host = operator("empty.memory_format")._handle.redispatch_boxed
HOST_KEYS = CPU_KEYS if state.values else C.DispatchKeySet(C.DispatchKey.Meta)

adopt_other_layout: list[Callable[[Tensor, Card], Tensor]] = []  # filled in by `layouts`
_next_address = 0x7F00 << 32  # meta storage has no address, yet `data_ptr` must tell tensors apart


class Block:
    """The host memory behind one device storage, booked on a card for as long as it lives."""

    __slots__ = ("card", "cost", "layout", "memory", "tensor")

    def __init__(self, card: Card, memory: torch.UntypedStorage, size: int) -> None:
        self.card, self.memory, self.cost = card, memory, 0
        # The host tensor last used for this memory. Most storages are only ever seen one way.
        self.tensor: Any = None
        self.layout: Layout | None = None
        self.cost = card.take(size)

    def __del__(self) -> None:
        self.card.give_back(self.cost)

    def rebook(self) -> None:
        """Bring the account in line with memory that was resized."""
        size = _nbytes(self.memory)
        if round_up(size) != self.cost:
            self.card.give_back(self.cost)
            self.cost = 0
            self.cost = self.card.take(size)

    def new_storage(self) -> Any:
        """A device storage over this block, at its present size and address."""
        global _next_address
        size = _nbytes(self.memory)
        if state.values:
            address = self.memory.data_ptr()
        else:
            address = _next_address if size else 0
            _next_address = (_next_address + self.cost) % 2**62
        storage = _storage_at(address, self.card.device, size)
        storage.block = self
        return storage


def card_for(device: torch.device) -> Card:
    """The GPU that a request for `device` means."""
    if not torch.cuda._initialized or state.bad_fork:
        torch.cuda._lazy_init()  # type: ignore[no-untyped-call]
    index = state.thread.device if device.index is None else device.index
    if index >= len(state.cards):
        raise cuda_error("invalid device ordinal")
    return state.cards[index]


def block_of(storage: Any) -> Block:
    """The block behind a device storage."""
    try:
        block: Block = storage.block
    except AttributeError:  # made in C++ over memory that is booked already: a slice, or DLPack
        size = _nbytes(storage)
        if state.values:
            memory = _storage_at(storage.data_ptr(), HOST, size)
        else:
            memory = torch.UntypedStorage(size, device=HOST)
        block = storage.block = Block(card_for(storage.device), memory, 0)
    return block


def layout_of(tensor: Tensor) -> Layout:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def to_host(tensor: Tensor) -> Tensor:
    """The host tensor that shares a strided device tensor's memory; any other, unchanged."""
    if tensor.is_cpu or tensor.is_meta:
        return tensor
    block = block_of(tensor.untyped_storage())
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
    if layout != block.layout:
        return view_of(block, layout, tensor)
    if tensor.is_conj() or tensor.is_neg():
        return view_of(block, layout, tensor)
    host: Tensor = block.tensor
    return host


def view_of(block: Block, layout: Layout, like: Tensor) -> Tensor:
    """A new host tensor over `block`, with the lazy conjugate and negative bits of `like`."""
    dtype, size, stride, offset = layout
    base = block.tensor
    if base is None or base.dtype is not dtype:
        base = _new_host(HOST_KEYS, (0,), dtype=dtype, device=HOST).set_(block.memory)
        if block.tensor is None:
            block.tensor, block.layout = base, layout_of(base)
    host: Tensor = base.as_strided(size, stride, offset)
    if like.is_conj():
        C._set_conj(host, True)
    if like.is_neg():
        C._set_neg(host, True)
    return host


def to_device(host: Tensor, card: Card) -> Tensor:
    """A device tensor that takes over a host tensor which nothing else uses."""
    try:
        memory = host.untyped_storage()
        dtype, size, stride, offset = layout = layout_of(host)
    except RuntimeError:  # a sparse tensor has no storage, a nested one no shape
        return adopt_other_layout[0](host, card)
    block = Block(card, memory, _nbytes(memory))
    tensor: Tensor = _blank_on(card, dtype) if card.index else _blank((), dtype)
    _set_storage(CPU_KEYS, tensor, block.new_storage(), offset, size, stride)
    if host.is_conj() or host.is_neg():
        C._set_conj(tensor, host.is_conj())
        C._set_neg(tensor, host.is_neg())
    else:
        block.tensor, block.layout = host, layout
    return tensor


def follow(tensor: Tensor, host: Tensor) -> None:
    """Give a device tensor the shape and the memory that its host tensor has after a resize."""
    storage = tensor.untyped_storage()
    block = block_of(storage)
    if host is block.tensor:
        block.layout = layout_of(host)
    memory = host.untyped_storage()
    if memory is not block.memory:
        storage = Block(block.card, memory, _nbytes(memory)).new_storage()
    elif _nbytes(memory) != _nbytes(storage):
        block.rebook()
        storage = refresh(storage)
    bind(tensor, storage, host)


def refresh(storage: Any) -> Any:
    """A device storage for memory that has moved: the same one, where torch can update it."""
    moved = block_of(storage).new_storage()
    if not hasattr(storage, "_swap_data_ptr_"):
        return moved  # views of the old storage still share the block, and so the values
    storage._swap_data_ptr_(_storage_at(0, storage.device, 0))
    storage._swap_data_ptr_(moved)
    return storage


def bind(tensor: Tensor, storage: Any, like: Tensor) -> None:
    """Point a device tensor at a device storage, laid out as `like` is."""
    _set_storage(CPU_KEYS, tensor, storage, like.storage_offset(), like.shape, like.stride())


class Conversion(NamedTuple):
    """How a kernel crosses over, for one family of tensor layouts."""

    to_host: Kernel
    to_device: Kernel
    follow: Kernel


STRIDED = Conversion(to_host, to_device, follow)

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DLPACK_EXTENSION_DEVICE = 12
_seeds: dict[tuple[int, bool], Tensor] = {}


def _blank_on(card: Card, dtype: torch.dtype) -> Any:
    """A tensor on a GPU other than the first, which `create_empty_tensor` can't make."""
    key = card.index, torch.is_inference_mode_enabled()
    if key not in _seeds:  # DLPack lets us name the device: it follows the data pointer
        capsule = C._to_dlpack(_new_host(CPU_KEYS, (16,), dtype=torch.uint8))
        address = _capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(address)[:] = (_DLPACK_EXTENSION_DEVICE, card.index)
        _seeds[key] = C._from_dlpack(capsule)
    return _seeds[key].view(dtype).data  # `.data` has a version counter of its own
