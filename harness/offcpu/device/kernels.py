"""The one kernel behind every operator: check the devices, compute on the host, hand back."""

import re
from typing import Any

import torch
from torch import Tensor

from offcpu.device import backend, compute, cuda_only, limits, rules, state
from offcpu.device.backend import CPU_KEYS, C, Kernel, cuda_error
from offcpu.device.outcomes import real_gpu_error
from offcpu.device.schemas import declarations
from offcpu.device.tensors import STRIDED, Conversion, layout_of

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
# CPU kernels that torch's composite operators reach on any backend but CUDA.
_CPU_INTERNALS = re.compile(r"_for_cpu|^mkldnn_rnn|^slow_conv3d_forward|^narrow_copy|^_spdiags")
_CPU_ONLY_LIBRARIES = ("quantized", "_quantized", "onednn", "mkldnn", "mkl", "sparse")

_no_torch_function = C.DisableTorchFunction
_autocast_is_on = C._is_any_autocast_enabled
_CPU_AUTOCAST = C.DispatchKeySet(C.DispatchKey.AutocastCPU)


def install() -> None:
    from offcpu.device import transfers

    for name, declared in declarations().items():
        if name in _VIEWS:
            backend.register(name, in_place_of_cpu(name))
        elif name in transfers.KERNELS or name == "_fused_sdp_choice":
            continue
        elif name.startswith(("quantize_per", "_make_per")) and "CUDA" in declared.keys:
            backend.register(name, refuse_quantized)
        elif name in _WHOLE or name in cuda_only.KERNELS or {"CPU", "CUDA"} <= declared.keys:
            backend.register(name, host_kernel(name))
        elif "CPU" in declared.keys and _CPU_INTERNALS.search(name):
            backend.register(name, host_kernel(name))
        elif declared.structured:  # or torch's composite would loop instead of falling back
            backend.register(name, _fallback_for(name))
    backend.register_fallback(_fallback)


def in_place_of_cpu(name: str, keys: Any = CPU_KEYS) -> Kernel:
    """The CPU's own kernel, for an operator that never touches the data."""
    call = backend.operator(name)._handle.redispatch_boxed
    return lambda *args, **kwargs: call(keys, *args, **kwargs)


def host_kernel(which: Any, conversion: Conversion = STRIDED) -> Kernel:
    """The kernel for an operator, given as an OpOverload or by its name in aten."""
    to_host, to_device, follow = conversion
    several_gpus = len(state.cards) > 1
    op: Any = None
    run: Any = None
    written: list[int | str] = []
    returned: list[int | str | None] = []

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal op, run, written, returned
        if run is None:  # most operators are never called, so none is looked into before it is
            op = backend.operator(which) if isinstance(which, str) else which
            written, returned = _aliasing(op)
            run = compute.on_host(op, conversion is STRIDED)
        if state.bad_fork:
            raise cuda_error("initialization error")
        state.operations += 1
        with _no_torch_function():
            places: set[int] = set()
            hosts = list(args)
            for position, value in enumerate(args):
                if isinstance(value, Tensor):
                    places.add(value.get_device())
                    hosts[position] = to_host(value)
                elif type(value) is list:
                    hosts[position] = _converted(value, to_host, places)
            named = kwargs and {k: _converted(v, to_host, places) for k, v in kwargs.items()}
            index = places.pop() if len(places) == 1 else rules.place(op, args, kwargs).index
            card = state.cards[index or 0]
            if several_gpus:
                state.thread.computing_on = card.index
            try:
                if _autocast_is_on():
                    with C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
                        result = run(*hosts, **named)
                else:
                    result = run(*hosts, **named)
            except (RuntimeError, IndexError) as error:
                if on_cuda := limits.as_on_cuda(error, card):
                    raise on_cuda from None
                raise
            finally:
                for slot in written:
                    _catch_up(_at(slot, args, kwargs), _at(slot, hosts, named), follow)
            if not written and type(result) is Tensor and index is not None:
                return to_device(result, card)
            results = [
                _at(slot, args, kwargs)
                if slot is not None
                else value
                if index is None
                else _adopted(value, to_device, card)
                for slot, value in zip(
                    returned, result if len(returned) > 1 else [result], strict=False
                )
            ]
            return tuple(results) if len(results) > 1 else results[0] if results else None

    return kernel


def _aliasing(op: Any) -> tuple[list[int | str], list[int | str | None]]:
    """The arguments that `op` writes to, and for each result the one that it is, if any."""
    slots = {
        frozenset(spec.alias_info.before_set) or position: spec.name
        if spec.kwarg_only
        else position
        for position, spec in enumerate(op._schema.arguments)
        if spec.is_write
    }
    returned = [
        slots.get(frozenset(spec.alias_info.before_set)) if spec.is_write else None
        for spec in op._schema.returns
    ]
    return list(slots.values()), returned


def _at(slot: int | str, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(slot, str):
        return kwargs.get(slot)
    return args[slot] if slot < len(args) else None


def _converted(value: Any, to_host: Kernel, places: set[int]) -> Any:
    if isinstance(value, Tensor):
        places.add(value.get_device())
        return to_host(value)
    if type(value) is list and value and type(value[0]) is not int:
        return [_converted(item, to_host, places) for item in value]
    return value


def _adopted(value: Any, to_device: Kernel, card: Any) -> Any:
    if isinstance(value, Tensor):
        return to_device(value, card)
    if isinstance(value, list | tuple):
        return [_adopted(item, to_device, card) for item in value]
    return value


def _catch_up(tensor: Any, host: Any, follow: Kernel) -> None:
    """The host may have resized what it wrote to."""
    if type(tensor) is list:
        for pair in zip(tensor, host, strict=True):
            _catch_up(pair[0], pair[1], follow)
    elif tensor is not host and (
        host.layout is not torch.strided or host.is_nested or layout_of(host) != layout_of(tensor)
    ):
        follow(tensor, host)


def _fallback_for(name: str) -> Kernel:
    return lambda *args, **kwargs: _fallback(backend.operator(name), *args, **kwargs)


_foreign: dict[Any, Kernel] = {}


def _fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Operators from other libraries, and those of aten that the CPU and CUDA don't share."""
    name = op.name()
    if op.namespace == "aten":
        declared = declarations().get(name.removeprefix("aten::"))
        on_cuda, on_cpu = bool(declared and "CUDA" in declared.keys), False
    else:
        kernels = dict(
            re.findall(r"^(CPU|CUDA): registered at (\S+)", C._dispatch_dump(name), re.M)
        )
        in_python = {key for key, where in kernels.items() if re.search(r"\.py:|/dev/null", where)}
        if "CUDA" in in_python:
            return op.redispatch(C.DispatchKeySet(C.DispatchKey.CUDA), *args, **kwargs)
        # A compiled CPU kernel may have a CUDA twin that this build of its library left out.
        on_cuda = "CUDA" in kernels
        maybe_twin = "CPU" not in in_python and op.namespace not in _CPU_ONLY_LIBRARIES
        on_cpu = "CPU" in kernels and (on_cuda or maybe_twin)
    if on_cpu:
        if op not in _foreign:
            _foreign[op] = host_kernel(op)
        return _foreign[op](*args, **kwargs)
    if on_cuda:
        raise real_gpu_error(f"{name}, which has only a CUDA kernel,")
    raise missing_kernel(name, "CUDA")


def refuse_quantized(*args: Any, **kwargs: Any) -> Any:
    raise real_gpu_error("a quantized tensor")


def missing_kernel(name: str, key: str) -> NotImplementedError:
    return NotImplementedError(
        f"Could not run '{name}' with arguments from the '{key}' backend. This could be because "
        "the operator doesn't exist for this backend, or was omitted during the selective/custom "
        "build process (if using custom build)."
    )
