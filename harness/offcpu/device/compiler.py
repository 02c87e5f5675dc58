"""`torch.compile` traces as usual, and runs its graphs with a backend that needs no GPU."""

from typing import Any

import torch


def install() -> None:
    setattr(torch._TorchCompileInductorWrapper, "__call__", _without_inductor)  # noqa: B010


def _without_inductor(wrapper: Any, graph: Any, inputs: Any, **options: Any) -> Any:
    from torch._dynamo.backends.registry import lookup_backend

    return lookup_backend("aot_eager")(graph, inputs)
