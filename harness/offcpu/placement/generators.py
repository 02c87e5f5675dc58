"""A CPU generator that test code made serves the library's draws on the device too.

A user would have made it on whichever device the library draws on, and only the draw tells which.
"""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.overrides import TorchFunctionMode

from offcpu.placement import operations

__tracebackhide__ = True

_made: WeakValueDictionary[int, torch.Generator] = WeakValueDictionary()


def make(*args: Any, **kwargs: Any) -> torch.Generator:
    """`torch.Generator`, as test code calls it."""
    generator = torch.Generator(*args, **kwargs)
    if not args and not kwargs:
        _made[id(generator)] = generator
    return generator


def forgiving(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, watched for draws if such a generator is alive."""
    return functools.partial(_watch, function) if _made else function


def _watch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _Draws():
        return function(*args, **kwargs)


class _Draws(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() and id(kwargs.get("generator")) in _made:
            return operations.draw_on_cpu(func, args, kwargs)
        return func(*args, **kwargs)
