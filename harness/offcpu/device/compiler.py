"""`torch.compile` traces as usual, and runs its graphs with a backend that needs no GPU."""

from typing import Any

import torch

from offcpu.device import backend
from offcpu.importhooks import when_imported


def install() -> None:
    setattr(torch._TorchCompileInductorWrapper, "__call__", _without_inductor)  # noqa: B010
    when_imported("torch._dynamo.trace_rules", _teach_dynamo)
    # Inductor's modules import these wherever CUDA is built.
    backend.provide(
        _cuda_CUDAAllocator_AllocatorState=type("AllocatorState", (), {}),
        _set_cached_tensors_enabled=lambda enabled: None,
    )


def _teach_dynamo(rules: Any) -> None:
    rules.add(__package__)  # kernels run inside compiled regions too, and are not to be traced
    for name in ("torch.is_autocast_enabled", "torch.get_autocast_gpu_dtype"):  # ours, as torch's
        rules.manual_torch_name_rule_map[name] = rules.TorchInGraphFunctionVariable
    rules.get_torch_obj_rule_map.cache_clear()


def _without_inductor(wrapper: Any, graph: Any, inputs: Any, **options: Any) -> Any:
    from torch._dynamo.backends.registry import lookup_backend

    return lookup_backend("aot_eager")(graph, inputs)
