"""Claim torch's PrivateUse1 backend under CUDA's name, and register kernels for it."""

import ctypes
import warnings
from collections.abc import Callable
from typing import Any

import torch

from offcpu.device import state
from offcpu.errors import UnsupportedTorch

C: Any = torch._C  # for the private and the untyped

KEY = "PrivateUse1"
CPU_KEYS = C.DispatchKeySet(C.DispatchKey.CPU)
Kernel = Callable[..., Any]

_SCALAR_TYPES = {
    torch.uint8: "Byte",
    torch.uint16: "UInt16",
    torch.uint32: "UInt32",
    torch.uint64: "UInt64",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}
_DEVICE_TYPE = C._autograd.DeviceType.PrivateUse1
_raise_pending = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyErr_Occurred", ctypes.pythonapi))
_libraries: dict[str, Any] = {}  # a Library's registrations last as long as it does


class _Hooks(C._acc.PrivateUse1Hooks):  # type: ignore[misc]
    def is_available(self) -> bool:
        return True

    def is_built(self) -> bool:
        return True

    def has_primary_context(self, index: int) -> bool:
        return True


class _Guard(C._acc.DeviceGuard):  # type: ignore[misc]
    def type_(self) -> Any:
        """Autograd calls this while it unwinds from a hook that raised, with the error still set.

        Returning like that would abort the process, so the error is put aside for `backward`.
        """
        try:
            _raise_pending()
        except BaseException as error:
            state.thread.hook_error = error
        return _DEVICE_TYPE


def install() -> None:
    if C._get_privateuse1_backend_name() != "privateuseone":
        raise UnsupportedTorch(
            f"the simulated device needs torch's PrivateUse1 backend, which "
            f"{C._get_privateuse1_backend_name()!r} has taken; set TORCH_DEVICE_BACKEND_AUTOLOAD=0"
        )
    # torch refuses the name "cuda" but lowers the case of the name it is given, and its parser
    # tries this backend first. So every "cuda" from here on, in C++ too, reads and prints as ours.
    C._rename_privateuse1_backend("CUDA")
    C._acc.register_python_privateuseone_hook(_Hooks())
    C._acc.register_python_privateuseone_device_guard(_Guard())
    if torch.device("cuda") != torch.device("privateuseone"):
        raise UnsupportedTorch(f"torch {torch.__version__} won't let a backend answer to 'cuda'")
    for card in state.cards:
        card.device = torch.device("cuda", card.index)


def register(name: str, kernel: Kernel, key: str = KEY, *, with_keyset: bool = False) -> None:
    """Give the operator `name`, such as `add.Tensor`, a kernel for a dispatch key."""
    _library(name.rpartition("::")[0] or "aten").m.impl(name, key, kernel, with_keyset)


def override(name: str, kernel: Kernel, key: str, *, with_keyset: bool = False) -> None:
    """`register`, where torch may have a kernel already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        register(name, kernel, key, with_keyset=with_keyset)


def replace_composite(name: str, kernel: Kernel) -> None:
    """Decide, above autograd, which operators a composite one is made of on the device."""
    for key in (KEY, "Autograd" + KEY):
        register(name, kernel, key)


def composite(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call torch's own composite kernel."""
    return operator(name)._op_dk(C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def register_fallback(kernel: Kernel, key: str = KEY) -> None:
    """Call `kernel(operator, *args, **kwargs)` for operators that have no kernel for `key`."""
    _library("_").fallback(kernel, key)


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
    return _libraries[namespace]


def operator(name: str) -> Any:
    """The OpOverload called `name`; aten's unless it starts with a namespace."""
    namespace, _, name = name.rpartition("::")
    base, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), base), overload or "default")


def scalar_type(dtype: torch.dtype) -> str:
    """C++'s name for a dtype, such as `Long`, as it stands in error messages."""
    return _SCALAR_TYPES.get(dtype) or str(dtype).removeprefix("torch.").capitalize()


def provide(**functions: Any) -> None:
    """Put functions into `torch._C`, where torch's Python code looks for the CUDA runtime."""
    vars(C).update(functions)


def stand_in(original: type, make: Kernel) -> type:
    """A class to put in the place of one of torch's, whose instances `make` may supply instead.

    `make` gets the constructor's arguments and returns None to leave the work to the original.
    """

    class Meta(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return type.__instancecheck__(original if cls is replacement else cls, value)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not replacement:
                return super().__call__(*args, **kwargs)
            return make(*args, **kwargs) or original(*args, **kwargs)

    replacement: type = Meta(original.__name__, (original,), {"__module__": "torch"})
    return replacement


def cuda_error(text: str) -> Exception:
    """An error from the CUDA runtime, as torch reports it."""
    error: Exception = C.AcceleratorError(f"CUDA error: {text}")
    return error
