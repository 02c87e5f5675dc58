"""A CPU generator that test code passes serves the library's draws on the device too.

A user would have made it on whichever device the library draws on, and only the draw tells which.
"""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.overrides import TorchFunctionMode

from offcpu.placement import operations, values

__tracebackhide__ = True

_passed: WeakValueDictionary[int, torch.Generator] = WeakValueDictionary()


def watching(function: Callable[..., Any], inputs: object) -> Callable[..., Any]:
    """`function`, watched for draws if the library has such a generator, now or from before."""
    for item in values.contents(inputs):
        if operations.is_cpu_generator(item):
            _passed[id(item)] = item
    return functools.partial(_watch, function) if _passed else function


def end_test() -> None:
    """What `torch.manual_seed` returns never dies, and watching has a price."""
    _passed.pop(id(torch.default_generator), None)


def _watch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _Draws():
        return function(*args, **kwargs)


class _Draws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() and id(kwargs.get("generator")) in _passed:
            return operations.draw_on_cpu(func, args, kwargs)
        return func(*args, **kwargs)
