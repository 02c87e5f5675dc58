"""How an operator is computed on host tensors: the CPU's kernel, inside CUDA's differences."""

import functools
from typing import Any

import torch
from torch import Tensor

from offcpu.device import (
    cuda_only,
    dtypes,
    limits,
    linalg,
    novalues,
    precision,
    rng,
    rules,
    shapecache,
    state,
    strides,
)
from offcpu.device.backend import C, Kernel
from offcpu.device.tensors import HOST_KEYS

# Each takes an operator and its computation, and returns the computation or a wrapper around it.
# The last is outermost.
_WITH_VALUES = (
    dtypes.widen,
    precision.round_inputs,
    limits.forgive_zero_divisors,
)
_ALWAYS = (dtypes.restrict, limits.restrict, linalg.choose_as_cuda, strides.lay_out_as_cuda)
_NUMBERS = (int, float, bool, complex)


def on_host(op: Any, strided: bool) -> Kernel:
    """The function that takes `op`'s arguments as host tensors and returns host tensors."""
    name = rules.name_of(op)
    run = cuda_only.KERNELS.get(name) or _direct(op, strided)
    if state.values:
        for layer in _WITH_VALUES:
            run = layer(op, run)
    else:
        run = shapecache.remembering(op, novalues.shapes_only(op, run))
    run = rng.draw_from_device(op, run)
    for layer in _ALWAYS if strided else ():
        run = layer(op, run)
    return run


def _direct(op: Any, strided: bool) -> Kernel:
    """Call the host's kernel, past the dispatcher where the arguments allow it."""
    slots = [i for i, spec in enumerate(op._schema.arguments) if str(spec.type) == "Tensor"]
    call = op._handle.redispatch_boxed
    run: Kernel = functools.partial(call, HOST_KEYS) if strided else op
    if len(slots) < 2 or op.namespace != "aten":
        return run
    slots = [i for i in slots if not op._schema.arguments[i].kwarg_only]
    name = op._opname
    binding = getattr(C.TensorBase if name.endswith("_") else C._VariableFunctions, name, op)

    def run_with_numbers(*args: Any, **kwargs: Any) -> Any:
        """The 2 of `x * 2` arrives as a number, which only torch's Python bindings wrap again."""
        for slot in slots:
            if type(args[slot]) in _NUMBERS:
                try:
                    return binding(*args, **kwargs)
                except TypeError:
                    return run(*_as_tensors(args, slots), **kwargs)
        return run(*args, **kwargs)

    return run_with_numbers


def _as_tensors(args: tuple[Any, ...], slots: list[int]) -> list[Any]:
    peer = next(args[slot] for slot in reversed(slots) if isinstance(args[slot], Tensor))
    return [
        torch.scalar_tensor(value, dtype=torch.result_type(peer, value), device=peer.device)
        if slot in slots and type(value) in _NUMBERS
        else value
        for slot, value in enumerate(args)
    ]
