"""Test code calls the library: pass what a user with a GPU would pass, and move new modules."""

import re
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.distributions import Distribution
from torch.nn import Module, Parameter

from offcpu.placement import generators, marks, naming, operations, state, values
from offcpu.placement.marks import Mark
from offcpu.placement.state import Caller
from offcpu.placement.values import CPU, GPU, Copies, is_a

__tracebackhide__ = True

Function = Callable[..., Any]

# How torch refuses a list of lengths or indices, or a generator's state, that isn't on the CPU.
_WANTS_CPU = re.compile(
    r"should be a 1D CPU int64|tensor_indices_or_sections to be on cpu|RNG state must be"
)
_RESULTS = {
    Caller.ON_DEVICE: Mark.STRAY,
    Caller.ON_CPU: Mark.HANDED,
    Caller.NAMED_CPU: Mark.NAMED_CPU,
}


def run(function: Function, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function, class, method or module that isn't one of torch's operations."""
    named = naming.named(name, args, kwargs)
    given = values.within([function, *args, *kwargs.values()])
    places = {_place_of(item) for item in given} | {named}
    if Mark.NAMED_GPU in places or named is Mark.PLACED:
        caller = Caller.ON_DEVICE
    elif Mark.NAMED_CPU in places or state.thread.caller is Caller.NAMED_CPU:
        caller = Caller.NAMED_CPU
    else:
        caller = Caller.ON_DEVICE if Mark.PLACED in places else Caller.ON_CPU
    copies = _stand_ins(function, caller, args, kwargs, given)
    inner = caller
    if caller is not Caller.NAMED_CPU and _is_test_class(function):
        inner = state.thread.caller
    result = copies.write_back(_attempt(inner, function, copies.of(args), copies.of(kwargs)))
    if _is_left_on_cpu(function) and caller is Caller.ON_DEVICE:
        result = values.replace(result, values.placed)
    if named:
        _respect(result, named)
    adopt(result, caller, None if isinstance(function, type) else [function, args, kwargs])
    if not given and not named and _is_torchs(function, Distribution):
        adopt_tensors(result)
    _mark_results(result, _RESULTS[caller])
    return result


def duplicate(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`copy.deepcopy` and the like: a copy is where its original is, for the same reason."""
    result = function(*args, **kwargs)
    for original, copy in zip(values.within(args[:1]), values.within(result), strict=False):
        if is_a(original, Module) and is_a(copy, Module):
            if mark := marks.of_module(original):
                values.mark_module(copy, mark)
        elif is_a(copy, Tensor) and (mark := marks.of_tensor(original)):
            marks.put_on_tensor(copy, mark)
    adopt(result, Caller.ON_CPU, args)
    return result


def load(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`torch.load` and the like: what test code reads from a file is as good as made by it."""
    result = state.call(Caller.ON_CPU, function, args, kwargs)
    if named := naming.named("", args, kwargs):
        _respect(result, named)
    elif state.thread.caller in (Caller.NONE, Caller.ON_DEVICE):
        adopt(result, Caller.ON_CPU, None)
        adopt_tensors(values.tensors_in(result))
    return result


def adopt(result: Any, caller: Caller, sources: object) -> None:
    """Move the modules in `result` that are new, and no part of `sources`."""
    for module in values.modules_in(result):
        if marks.of_module(module) or naming.default() or _is_part_of(sources, module):
            continue
        if not all(tensor.is_cpu or tensor.is_cuda for tensor in values.state_of(module)):
            continue  # built on the meta device
        if caller is Caller.NAMED_CPU:
            values.move_module(module, CPU, Mark.NAMED_CPU)
        elif any(map(_was_taken_off, values.parts_of(module))):
            marks.put_on_module(module, Mark.NAMED_CPU)  # moving it would repair what it shares
        elif state.thread.caller is not Caller.ON_CPU:  # else the library builds, and must move, it
            tensors = (tensor for tensor in values.state_of(module) if tensor.is_cuda)
            values.move_module(module, next((t.device for t in tensors), GPU), Mark.PLACED)


def adopt_tensors(value: Any) -> None:
    """Move the tensors that `value` holds, keeping whatever refers to them."""
    if naming.default() or state.thread.caller is Caller.NAMED_CPU:
        return
    for item in values.within(value, reach=sys.maxsize):
        if is_a(item, Tensor) and item.is_cpu:
            values.move_in_place(item, GPU)
            marks.put_on_tensor(item, Mark.PLACED)


def _place_of(item: Tensor | Module) -> Mark | None:
    """Its mark, where anything that is on the device without being told to counts as PLACED."""
    if isinstance(item, Module):
        first = next(values.state_of(item), None)
        return marks.of_module(item) or (
            Mark.PLACED if first is not None and first.is_cuda else None
        )
    mark = marks.of_tensor(item)
    return Mark.PLACED if item.is_cuda and mark is not Mark.NAMED_GPU else mark


def _is_movable(tensor: Tensor) -> bool:
    return tensor.is_cuda and marks.of_tensor(tensor) is not Mark.NAMED_GPU


def _stand_ins(function: Function, caller: Caller, args: Any, kwargs: Any, given: Any) -> Copies:
    """Which arguments a user would have kept on the CPU, or moved off it."""
    if caller is Caller.NAMED_CPU:
        _take_back(given, passed={id(tensor) for tensor in values.tensors_in((args, kwargs))})
        return Copies(CPU, _is_movable)
    if _is_left_on_cpu(function):
        return Copies(CPU, _is_movable)
    if caller is Caller.ON_DEVICE and _takes_inputs_along(function, args, kwargs):
        forgiven = {Mark.HANDED}
        if _is_torchs(function, Module) and operations.compares(type(function).__name__.lower()):
            forgiven.add(Mark.STRAY)
        return Copies(GPU, lambda tensor: tensor.is_cpu and operations.origin(tensor) in forgiven)
    return Copies(GPU, lambda tensor: False)


def _take_back(given: list[Any], passed: set[int]) -> None:
    """A device that the test names wins: what we placed goes back to the CPU to meet it."""
    for item in given:
        if is_a(item, Module):
            held = values.within(item, reach=sys.maxsize, in_modules=True)
            if _place_of(item) is Mark.PLACED and any(is_a(t, Tensor) for t in held):
                values.move_module(item, CPU, Mark.NAMED_CPU)
                given.extend(tensor for tensor in held if marks.was_placed(tensor))
        elif _is_movable(item) and (id(item) not in passed or is_a(item, Parameter)):
            values.move_in_place(item, CPU)
            if item.is_cpu:
                marks.put_on_tensor(item, Mark.NAMED_CPU)


def _is_left_on_cpu(function: object) -> bool:
    """Whether this is a module that the library keeps, which test code was never handed."""
    if not isinstance(function, Module) or marks.of_module(function):
        return False
    first = next(values.state_of(function), None)
    return first is not None and first.is_cpu


def _takes_inputs_along(function: object, args: Any, kwargs: Any) -> bool:
    """Whether a user who had moved the callee would move a batch that the library had made."""
    if _is_torchs(getattr(function, "__self__", function), Distribution):
        return True
    if not is_a(function, Module) or marks.of_module(function) is not Mark.PLACED:
        return False
    inputs = values.tensors_in((args, kwargs))
    return _is_torchs(function, Module) or not any(tensor.is_cuda for tensor in inputs)


def _attempt(caller: Caller, function: Function, args: Any, kwargs: Any) -> Any:
    """Call it, and again if torch wants on the CPU a vector of integers that the test passed."""
    function = generators.forgiving(function)
    try:
        return state.call(caller, function, args, kwargs)
    except (RuntimeError, TypeError) as error:
        if not _WANTS_CPU.search(str(error)):
            raise
        vectors = [
            {id(tensor)}
            for tensor in values.tensors_in((args, kwargs))
            if _is_movable(tensor) and tensor.dim() == 1 and not tensor.is_floating_point()
        ]
        if len(vectors) > 1:
            vectors.append(set().union(*vectors))
        failure = error
    for chosen in vectors:
        copies = Copies(CPU, lambda tensor: id(tensor) in chosen)  # noqa: B023
        try:
            return state.call(caller, function, copies.of(args), copies.of(kwargs))
        except Exception as error:
            if len(vectors) == 1 and not _WANTS_CPU.search(str(error)):
                raise  # it got further
    raise failure


def _respect(result: Any, named: Mark) -> None:
    """What a call that names a device returns stays there."""
    for module in values.modules_in(result):
        values.mark_module(module, named)
    for tensor in values.tensors_in(result):
        if named is not Mark.PLACED and tensor.is_cpu == (named is Mark.NAMED_CPU):
            marks.put_on_tensor(tensor, named)


def _mark_results(result: Any, mark: Mark) -> None:
    for item in values.within(result):
        if is_a(item, Tensor) and item.is_cpu and marks.of_tensor(item) is None:
            marks.put_on_tensor(item, mark)


def _is_part_of(sources: object, module: Module) -> bool:
    return any(item is module for item in values.within(sources, reach=20_000, in_modules=True))


def _was_taken_off(module: Module) -> bool:
    """Whether we placed it and the library has moved it to the CPU since."""
    placed = marks.of_module(module) is Mark.PLACED
    return placed and not list(module.children()) and any(t.is_cpu for t in values.state_of(module))


def _is_torchs(callee: object, base: type) -> bool:
    """Whether it is one of torch's own subclasses of `base`, or an instance of one."""
    kind = callee if isinstance(callee, type) else type(callee)
    return issubclass(kind, base) and kind.__module__.startswith("torch.")


def _is_test_class(function: object) -> bool:
    return isinstance(function, type) and function.__module__ in state.test_modules
