"""Small torch installations, laid out as pip lays them out, for the tests to break."""

import base64
import hashlib
import shutil
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

# As much of torch as the probe touches. It loads its native library, as torch does, and has a
# GPU for each of CARDS that CUDA_VISIBLE_DEVICES leaves it.
SMALL_TORCH = """
import ctypes, os, signal
from types import SimpleNamespace as Namespace
from .version import __version__
from . import version

ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", "libtorch_cpu.so"))
CARDS = []
REFUSAL = "No CUDA GPUs are available"

class Tensor:
    def __init__(self, value): self.value = value
    def __matmul__(self, other): return Tensor(8 * self.value * other.value)
    def __add__(self, other): return Tensor(self.value + other.value)
    def sum(self): return Tensor(64 * self.value)
    def item(self): return self.value

def ones(*shape, device):
    return Tensor(1)

def visible():
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [card for i, card in enumerate(CARDS) if mask is None or str(i) in mask.split(",")]

def backend(cards):
    def init(): raise RuntimeError(REFUSAL)
    return Namespace(
        init=init,
        is_available=lambda: bool(cards()),
        device_count=lambda: len(cards()),
        get_device_properties=lambda i: Namespace(name=cards()[i], total_memory=2**33),
    )

cuda, xpu = backend(visible), backend(list)
backends = Namespace(mps=backend(list))
"""


class Site:
    """A folder of packages that comes first on the probe's path."""

    def __init__(self, path):
        self.path = path
        self.env = {"PYTHONPATH": str(path)}
        self.library = path / "torch" / "lib" / "libtorch_cpu.so"

    def install(self, version="2.13.0+cpu", *, cuda=None, hip=None, xpu=None, code=""):
        """Unpack a torch over whatever is there, as `pip install --ignore-installed` does."""
        self.library.parent.mkdir(parents=True, exist_ok=True)
        package = self.path / "torch"
        (package / "__init__.py").write_text(SMALL_TORCH + textwrap.dedent(code))
        (package / "version.py").write_text(
            f"__version__ = {version!r}\ncuda: object = {cuda!r}\nhip = {hip!r}\nxpu = {xpu!r}\n"
        )
        names = ["libtorch_cpu.so", *(["libtorch_cuda.so"] if cuda else [])]
        self.add_libraries(f"torch-{version}", [f"torch/lib/{name}" for name in names])
        return self

    def add_libraries(self, distribution, paths):
        real_library = next(Path(psutil.__file__).parent.glob("*.so"))
        data = real_library.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        for path in paths:
            (self.path / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(real_library, self.path / path)
        record = self.path / f"{distribution}.dist-info" / "RECORD"
        record.parent.mkdir(exist_ok=True)
        record.write_text("".join(f"{path},sha256={digest},{len(data)}\n" for path in paths))

    def install_cuda(self, code="CARDS += ['Card A', 'Card B']"):
        return self.install("2.13.0", cuda="13.0", code=code)


@pytest.fixture
def site(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the small installations hold ELF libraries")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Site(tmp_path / "site")
