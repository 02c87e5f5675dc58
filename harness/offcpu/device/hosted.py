"""The one kernel behind every operator: check the devices, compute on the host, hand back."""

from typing import Any

import torch
from torch import Tensor

from offcpu.device import backend, compute, limits, rules, state
from offcpu.device.backend import C, Kernel, cuda_error
from offcpu.device.memory import Card
from offcpu.device.tensors import STRIDED, Conversion, layout_of, on_one_gpu, to_device

Slot = int | str  # an argument's position, or its name if it is keyword-only

_has_torch_function = C._has_torch_function
_autocast_is_on = C._is_any_autocast_enabled
_CPU_AUTOCAST = C.DispatchKeySet(C.DispatchKey.AutocastCPU)


class Hosted:
    """An operator, given by name, that the host computes. `kernel` is what gets registered."""

    __slots__ = ("conversion", "name", "op", "returned", "run", "sees_bits", "usual", "written")

    def __init__(self, name: str, conversion: Conversion = STRIDED) -> None:
        self.name, self.conversion = name, conversion
        self.op: Any = None  # most operators are never called, so none is looked into before it is
        self.usual = False

    def _prepare(self) -> None:
        op = backend.operator(self.name)
        self.written, self.returned = _aliasing(op)
        self.run = compute.on_host(op, self.conversion is STRIDED)
        self.sees_bits = any(
            C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
            for key in ("Conjugate", "Negative")
        )
        self.op = op
        self.usual = self.conversion is STRIDED and _is_usual(op, self.written)

    def kernel(self, *args: Any, **kwargs: Any) -> Any:
        """A short cut for the usual call, which needs no rule and resizes nothing."""
        state.operations += 1
        if self.usual and not (_has_torch_function(args) or _autocast_is_on() or state.bad_fork):
            hosts, card = on_one_gpu(args, self.sees_bits)
            if card:
                try:
                    result = self.run(*hosts, **kwargs)
                except (RuntimeError, IndexError) as error:
                    limits.raise_as_on_cuda(error, card)
                    raise
                return args[0] if self.written else to_device(result, card)
        if self.op is None:
            self._prepare()
        if state.bad_fork:
            raise cuda_error("initialization error")
        with C.DisableTorchFunction():
            if not _autocast_is_on():
                return self._any_call(args, kwargs)
            with C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
                return self._any_call(args, kwargs)

    def _any_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        to_host, adopt, follow = self.conversion
        places: set[int] = set()
        hosts = [_converted(value, to_host, places) for value in args]
        named = {name: _converted(value, to_host, places) for name, value in kwargs.items()}
        index = places.pop() if len(places) == 1 else rules.place(self.op, args, kwargs).index
        card = state.cards[index or 0]
        state.thread.computing_on = card.index
        try:
            result = self.run(*hosts, **named)
        except (RuntimeError, IndexError) as error:
            limits.raise_as_on_cuda(error, card)
            raise
        finally:
            for slot in self.written:
                _catch_up(_at(slot, args, kwargs), _at(slot, hosts, named), follow)
        results = list(result) if len(self.returned) > 1 else [result]
        for position, alias in enumerate(self.returned):
            if alias is not None:
                results[position] = _at(alias, args, kwargs)
            elif index is not None:
                results[position] = _adopted(results[position], adopt, card)
        return tuple(results) if len(results) > 1 else results[0]


def _is_usual(op: Any, written: list[Slot]) -> bool:
    """Whether `op` takes single tensors, and gives one new tensor or works pointwise in place."""
    schema = op._schema
    return (
        [str(result.type) for result in schema.returns] == ["Tensor"]
        and (not written or (written == [0] and torch.Tag.pointwise in op.tags))
        and torch.Tag.nondeterministic_seeded not in op.tags
        and not any(
            "Tensor" in str(spec.type) and (spec.kwarg_only or "List" in str(spec.type))
            for spec in schema.arguments
        )
    )


def _aliasing(op: Any) -> tuple[list[Slot], list[Slot | None]]:
    """The arguments that `op` writes to, and for each result the one that it is, if any."""
    written, by_label = [], {}
    for position, spec in enumerate(op._schema.arguments):
        if spec.is_write:
            written.append(spec.name if spec.kwarg_only else position)
            by_label[frozenset(spec.alias_info.before_set)] = written[-1]
    returned = [
        by_label.get(frozenset(spec.alias_info.before_set)) if spec.is_write else None
        for spec in op._schema.returns
    ]
    return written, returned


def _at(slot: Slot, args: Any, kwargs: dict[str, Any]) -> Any:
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


def _adopted(value: Any, adopt: Kernel, card: Card) -> Any:
    if isinstance(value, Tensor):
        return adopt(value, card)
    if isinstance(value, list | tuple):
        return [_adopted(item, adopt, card) for item in value]
    return value


def _catch_up(tensor: Any, host: Any, follow: Kernel) -> None:
    """The host may have resized what it wrote to."""
    if type(tensor) is list:
        for one, its_host in zip(tensor, host, strict=True):
            _catch_up(one, its_host, follow)
    elif tensor is not host and (
        host.layout is not torch.strided or host.is_nested or layout_of(host) != layout_of(tensor)
    ):
        follow(tensor, host)
