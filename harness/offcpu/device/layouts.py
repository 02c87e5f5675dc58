"""Sparse and nested tensors: shells of torch's own, around strided device tensors."""

import re
from typing import Any

import torch
from torch import Tensor

from offcpu.device import backend, kernels, novalues, state, tensors
from offcpu.device.backend import C, Kernel
from offcpu.device.hosted import Hosted
from offcpu.device.memory import Card
from offcpu.device.outcomes import real_gpu_error
from offcpu.device.schemas import declarations

_FAMILIES = ("Sparse", "SparseCsr", "NestedTensor")
# Besides views and factories, these only rearrange the shell, or read what it says of itself.
_SHELL_ONLY = re.compile(
    r"^(copy_|copy_sparse_to_sparse_|clone|_coalesced_|_nested_tensor_(size|strides|storage_offsets)"
    r"|_nnz|_dim[IV]|(sparse|dense)_dim|is_\w+|.*resize.*)$"
)


def install() -> None:
    for family in _FAMILIES:
        key = family + backend.KEY
        for name, declared in declarations().items():
            if {f"{family}CPU", f"{family}CUDA"} <= declared.keys:
                backend.register(name, _kernel(name, family), key)
            elif f"{family}CUDA" in declared.keys:
                backend.register(name, _cuda_only(name), key)
        backend.register_fallback(_missing(f"{family}CUDA"), key)
    backend.register_fallback(kernels.refuse_quantized, "Quantized" + backend.KEY)
    tensors.adopt_other_layout[:] = [_to_device]


def _kernel(name: str, family: str) -> Kernel:
    chosen: list[Kernel] = []

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if not chosen:
            schema = backend.operator(name)._schema
            is_view = any(r.alias_info and not r.is_write for r in schema.returns)
            is_factory = any(spec.name == "device" for spec in schema.arguments)
            if is_view or is_factory or _SHELL_ONLY.match(name):
                keys = C.DispatchKeySet(C._dispatch_key_parse(f"{family}CPU"))
                chosen.append(kernels.in_place_of_cpu(name, keys))
            else:
                chosen.append(Hosted(name, _ANY_LAYOUT).kernel)
        if (device := kwargs.get("device")) and device.type == "cuda":
            kwargs["device"] = tensors.card_for(device).device
        return chosen[0](*args, **kwargs)

    return kernel


def _cuda_only(name: str) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        raise real_gpu_error(f"aten::{name} on a sparse or nested tensor")

    return kernel


def _missing(key: str) -> Kernel:
    def kernel(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise kernels.missing_kernel(op.name(), key)

    return kernel


def _rebuilt(tensor: Tensor, move: Kernel) -> Any:
    """The same shell around parts that `move` has taken to the other side."""
    call = backend.operator
    if tensor.is_nested:
        if not state.values:
            raise novalues.stop("a nested tensor")
        shape = [call(f"_nested_tensor_{part}")(tensor) for part in _NESTED_SHAPE]
        return call("_nested_view_from_buffer")(move(tensor.values()), *shape)
    if tensor.layout is torch.strided:
        return move(tensor)
    if tensor.is_sparse:
        parts = [move(tensor._indices()), move(tensor._values())]
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = [move(p) for p in (tensor.crow_indices(), tensor.col_indices(), tensor.values())]
    else:
        parts = [move(p) for p in (tensor.ccol_indices(), tensor.row_indices(), tensor.values())]
    options = {"dtype": tensor.dtype, "layout": tensor.layout, "device": parts[-1].device}
    if tensor.is_sparse:
        return call("_sparse_coo_tensor_with_dims_and_tensors")(
            *(tensor.sparse_dim(), tensor.dense_dim(), tensor.shape, *parts),
            **options,
            is_coalesced=tensor.is_coalesced(),
        )
    return call("_sparse_compressed_tensor_unsafe")(*parts, tensor.shape, **options)


_NESTED_SHAPE = ("size", "strides", "storage_offsets")


def _to_host(tensor: Tensor) -> Any:
    return tensor if tensor.is_cpu else _rebuilt(tensor, tensors.to_host)


def _to_device(host: Tensor, card: Card) -> Any:
    return _rebuilt(host, lambda part: tensors.to_device(part, card))


def _follow(tensor: Tensor, host: Tensor) -> None:
    if host.layout is not torch.strided:  # its parts may have been replaced
        tensor.data = _to_device(host, tensors.card_for(tensor.device))
    elif not host.is_nested:
        tensors.follow(tensor, host)


_ANY_LAYOUT = tensors.Conversion(_to_host, _to_device, _follow)
