"""`torch.autocast("cuda")`, with CUDA's policy for each operator.

The policies are read from the header that this torch was built from, when autocast is first used.
"""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from offcpu.device import backend
from offcpu.device.backend import C, Kernel
from offcpu.errors import UnsupportedTorch

_KEY = "AutocastPrivateUse1"
_KEYS = C.DispatchKeySet(C.DispatchKey.AutocastPrivateUse1)
Policy = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def install() -> None:
    backend.register_fallback(torch.library.fallthrough_kernel, _KEY)
    set_enabled: Kernel = torch.set_autocast_enabled
    is_enabled = torch.is_autocast_enabled

    # Without a device, these mean torch's own CUDA.
    def set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
        _register_policies()
        device = ["cuda"] if len(args) + len(kwargs) == 1 else []
        set_enabled(*device, *args, **kwargs)

    def is_autocast_enabled(device_type: str = "cuda") -> bool:
        return is_enabled(device_type)

    def get_autocast_gpu_dtype() -> torch.dtype:
        return torch.get_autocast_dtype("cuda")

    def set_autocast_gpu_dtype(dtype: torch.dtype) -> None:
        torch.set_autocast_dtype("cuda", dtype)

    builtins = torch.jit._builtins._get_builtin_table()  # type: ignore[no-untyped-call]
    builtins[id(is_autocast_enabled)] = "aten::is_autocast_enabled"
    for function in (
        set_autocast_enabled,
        is_autocast_enabled,
        get_autocast_gpu_dtype,
        set_autocast_gpu_dtype,
    ):
        vars(torch)[function.__name__] = function


@functools.cache
def _register_policies() -> None:
    for name, policy in policies().items():
        backend.register(name, _kernel(name, policy), _KEY)


def policies() -> dict[str, Policy]:
    """The policy of each operator that has one."""
    path = Path(torch.__file__).with_name("include") / "ATen/autocast_mode.h"
    try:
        header = path.read_text(encoding="utf-8").replace("\\\n", " ")
    except OSError as error:
        raise UnsupportedTorch(f"this torch came without its autocast policies: {error}") from error
    lists = dict(re.findall(r"^#define AT_FORALL_(\w+)\(_\)(.*)", header, re.MULTILINE))
    found = dict(_UNLISTED)
    for title, policy in _LISTS.items():
        for base, overload in re.findall(r"\b_\((\w+)(?:, (\w+))?\)", lists[title]):
            found[f"{base}.{overload}".rstrip(".")] = policy
    for name in re.findall(r'"([\w.]+)"', lists["DIFFERENT_REDISPATCH_SIGNATURE"]):
        found[name] = _float32
    return found


def _kernel(name: str, policy: Policy) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with C._ExcludeDispatchKeyGuard(_KEYS), C.DisableTorchFunction():
            return policy(backend.operator(name), args, kwargs)

    return kernel


def _eligible(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_cuda
        and value.is_floating_point()
        and value.dtype is not torch.float64
    )


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) is list:
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _eligible(value) else value


def _call_as(dtype: torch.dtype, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return op(*_cast(list(args), dtype), **{k: _cast(v, dtype) for k, v in kwargs.items()})


def _lower(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _call_as(torch.get_autocast_dtype("cuda"), op, args, kwargs)


_float32 = functools.partial(_call_as, torch.float32)
_half = functools.partial(_call_as, torch.float16)  # cuDNN's RNNs, whatever dtype was asked for


def _float32_result(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Ask for a float32 result, unless the caller chose a dtype."""
    position = [spec.name for spec in op._schema.arguments].index("dtype")
    chosen = args[position] if position < len(args) else kwargs.get("dtype")
    if chosen is None and _eligible(args[0]):
        return op(*args[:position], **{**kwargs, "dtype": torch.float32})
    return op(*args, **kwargs)


def _widest(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dtype = torch.get_autocast_dtype("cuda")
    for value in filter(_eligible, (*args, *kwargs.values())):
        if torch.float32 in (dtype, value.dtype):
            dtype = torch.float32
        elif value.dtype is not dtype:
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    return _call_as(dtype, op, args, kwargs)


def _banned(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.\n"
        "Use torch.nn.functional.binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss, "
        "which are safe to autocast."
    )


_UNLISTED: dict[str, Policy] = {
    "binary_cross_entropy": _banned,
    "_cudnn_rnn": _half,
    "trace": _float32,  # CUDA's kernel calls `sum`, whose policy this is
}
_LISTS: dict[str, Policy] = {
    "LOWER_PRECISION_FP": _lower,
    "FP32": _float32,
    "FP32_SET_OPT_DTYPE": _float32_result,
    "PROMOTE": _widest,
}
