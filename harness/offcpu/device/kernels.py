"""Which kernel each operator gets on the device, by where torch has kernels for it."""

import functools
import re
from typing import Any

from offcpu.device import attention, backend, cuda_only, rules, transfers
from offcpu.device.backend import CPU_KEYS, C, Kernel
from offcpu.device.hosted import Hosted
from offcpu.device.outcomes import real_gpu_error
from offcpu.device.schemas import declarations

# These only do arithmetic on sizes and strides, so the CPU's kernel serves any device.
_VIEWS = (
    "as_strided",
    "view",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "_nested_view_from_buffer",
)
# Composite in torch, but the branch for a backend like ours leads nowhere.
_WHOLE = ("convolution", "_convolution", "convolution_backward")
_CPU_ONLY_LIBRARIES = ("quantized", "_quantized", "onednn", "mkldnn", "mkl", "sparse")


def install() -> None:
    for name, declared in declarations().items():
        if name in transfers.KERNELS or name == attention.CHOICE:
            continue
        if name in _VIEWS:
            backend.register(name, in_place_of_cpu(name))
        elif name.startswith(("quantize_per", "_make_per")) and "CUDA" in declared.keys:
            backend.register(name, refuse_quantized)
        elif name in _WHOLE or name in cuda_only.KERNELS or {"CPU", "CUDA"} <= declared.keys:
            backend.register(name, Hosted(name).kernel)
        elif declared.structured:  # or torch's composite would be taken instead of the fallback
            backend.register(name, functools.partial(_fallback, backend.operator(name)))
    backend.register_fallback(_fallback)


def in_place_of_cpu(name: str, keys: Any = CPU_KEYS) -> Kernel:
    """The CPU's own kernel, for an operator that never touches the data."""
    return functools.partial(backend.operator(name)._handle.redispatch_boxed, keys)


def _fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Operators from other libraries, and those of aten that the CPU and CUDA don't share."""
    name = op.name()
    if op.namespace == "aten":
        declared = declarations().get(rules.name_of(op))
        on_cuda = bool(declared and "CUDA" in declared.keys)
    else:
        found = dict(re.findall(r"^(CPU|CUDA): registered at (\S+)", C._dispatch_dump(name), re.M))
        in_python = {key for key, where in found.items() if re.search(r"\.py:|/dev/null", where)}
        if "CUDA" in in_python:
            return op.redispatch(C.DispatchKeySet(C.DispatchKey.CUDA), *args, **kwargs)
        on_cuda = "CUDA" in found
        # A compiled CPU kernel may have a CUDA twin that this build of its library left out.
        maybe_twin = "CPU" not in in_python and op.namespace not in _CPU_ONLY_LIBRARIES
        if "CPU" in found and (on_cuda or maybe_twin):
            return _hosted(op).kernel(*args, **kwargs)
    if on_cuda:
        raise real_gpu_error(f"{name}, which has only a CUDA kernel,")
    raise missing_kernel(name, "CUDA")


@functools.cache
def _hosted(op: Any) -> Hosted:
    return Hosted(op.name())


def refuse_quantized(*args: Any, **kwargs: Any) -> Any:
    raise real_gpu_error("a quantized tensor")


def missing_kernel(name: str, key: str) -> NotImplementedError:
    return NotImplementedError(
        f"Could not run '{name}' with arguments from the '{key}' backend. This could be because "
        "the operator doesn't exist for this backend, or was omitted during the selective/custom "
        "build process (if using custom build)."
    )
