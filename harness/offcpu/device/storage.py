"""Device storages, for saving, loading, copying and sharing. The backend has no C++ allocator."""

import multiprocessing.reduction
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.multiprocessing import reductions

from offcpu import inherit
from offcpu.device import state
from offcpu.device.backend import C, cuda_error
from offcpu.device.outcomes import real_gpu_error
from offcpu.device.tensors import block_of, card_for, refresh, to_device, to_host

_Base: Any = C.StorageBase


def install() -> None:
    replacements = {
        "__new__": staticmethod(_new),
        "new": _new_empty,
        "resizable": lambda self: self.is_cuda or _Base.resizable(self),
        "resize_": _resize,
        "is_shared": lambda self: self.is_cuda or _Base.is_shared(self),
        "_write_file": _write_file,
        "_set_from_file": _set_from_file,
    }
    for name, replacement in replacements.items():
        setattr(UntypedStorage, name, replacement)
    for kind in (Tensor, torch.nn.Parameter):
        multiprocessing.reduction.ForkingPickler.register(kind, _reduce_for_process)


def _new(cls: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    if device is None:
        return _Base.__new__(cls, *args, **kwargs)
    if torch.device(device).type != "cuda":
        return _Base.__new__(cls, *args, device=device, **kwargs)
    content = args[0] if args else kwargs.get("size", kwargs.get("sequence", 0))
    with torch.utils._python_dispatch._disable_current_modes():
        make: Any = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=device).untyped_storage()


def _new_empty(self: Any) -> Any:
    return _new(UntypedStorage, device=self.device) if self.is_cuda else _Base.new(self)


def _resize(self: Any, size: int) -> Any:
    if not self.is_cuda:
        return _Base.resize_(self, size)
    if not hasattr(self, "_swap_data_ptr_"):
        raise real_gpu_error(f"on torch {torch.__version__}, resizing a storage")
    block = block_of(self)
    block.memory.resize_(size)
    block.rebook()
    return refresh(self)


def _write_file(self: Any, *args: Any) -> Any:
    return _Base._write_file(self.cpu() if self.is_cuda else self, *args)


def _set_from_file(self: Any, *args: Any) -> Any:
    if not self.is_cuda:
        return _Base._set_from_file(self, *args)
    return self.copy_(_Base._set_from_file(_new(UntypedStorage, self.nbytes()), *args))


def _reduce_for_process(tensor: Tensor) -> Any:
    """CUDA's IPC: another process gets a tensor on the same GPU, over the same memory."""
    if not tensor.is_cuda or tensor.layout is not torch.strided or tensor.is_nested:
        return reductions.reduce_tensor(tensor)  # type: ignore[no-untyped-call]
    if tensor.requires_grad and not tensor.is_leaf:
        return reductions.reduce_tensor(tensor)  # type: ignore[no-untyped-call]  # it refuses
    if state.bad_fork:
        raise cuda_error("initialization error")
    with C.DisableTorchFunction():
        host = to_host(tensor).detach()
        if state.values:
            host.share_memory_()  # type: ignore[no-untyped-call]
            refresh(tensor.untyped_storage())
    return inherit.receive_tensor, (type(tensor), host, tensor.get_device(), tensor.requires_grad)


def rebuild(kind: type, host: Tensor, index: int, requires_grad: bool) -> Tensor:
    with C.DisableTorchFunction():
        tensor = to_device(host, card_for(torch.device("cuda", index)))
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)
