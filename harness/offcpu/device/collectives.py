"""torch.distributed over Gloo, which takes GPU tensors by way of the host. NCCL is refused."""

from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from offcpu.device import backend, novalues, state
from offcpu.device.backend import CPU_KEYS, C, Kernel
from offcpu.device.outcomes import real_gpu_error
from offcpu.device.tensors import to_host
from offcpu.importhooks import when_imported


def install() -> None:
    when_imported("torch.distributed.distributed_c10d", _watch_groups)


def _watch_groups(module: Any) -> None:
    make_group, served = module._new_process_group_helper, set()

    def new_group(size: int, rank: int, ranks: Any, kind: Any, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(kind):
            raise real_gpu_error("NCCL")
        kind = module.Backend.GLOO if str(kind) == "undefined" else kind  # the caller has no wish
        for name in C._dispatch_get_registrations_for_dispatch_key(backend.KEY):
            if name.startswith("c10d::") and name not in served:
                served.add(name)
                backend.override(name, _on_host(backend.operator(name)), backend.KEY)
        return make_group(size, rank, ranks, kind, *args, **kwargs)

    module._new_process_group_helper = new_group


def _on_host(op: Any) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        state.operations += 1
        originals: dict[int, Tensor] = {}

        def cross(tensor: Tensor) -> Tensor:
            host = to_host(tensor)
            host = host if state.values or host.is_cpu else novalues.made_up(host)
            originals[id(host)] = tensor
            return host

        with C.DisableTorchFunction():
            hosts = tree_map_only(Tensor, cross, args)
            results = op.redispatch(CPU_KEYS, *hosts, **kwargs)
        return tree_map_only(Tensor, lambda host: originals.get(id(host), host), results)

    return kernel
