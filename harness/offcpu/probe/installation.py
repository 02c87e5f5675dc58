"""What torch's files say about it, read without importing it."""

import ast
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Installation:
    """A torch package on disk. `version` and `build` are empty if its files don't say."""

    package: Path
    version: str
    build: str  # CPU, CUDA, ROCm or XPU

    @classmethod
    def read(cls, package: Path) -> "Installation":
        values = _constants(package / "version.py")
        builds = {"hip": "ROCm", "cuda": "CUDA", "xpu": "XPU"}
        plain = "CPU" if "cuda" in values else ""
        build = next((name for key, name in builds.items() if values.get(key)), plain)
        return cls(package, str(values.get("__version__", "")), build)

    def mixture(self) -> str | None:
        """How to tell that one build was installed over another, or None if none was."""
        recorded = sorted(
            folder.name.removeprefix("torch-").removesuffix(".dist-info")
            for folder in self.package.parent.glob("torch-*.dist-info")
        )
        cpu_records = [version for version in recorded if version.endswith("+cpu")]
        has_cuda_code = any(self.package.glob("lib/*torch_cuda.*"))
        if len(recorded) > 1:
            sign = f"{self.package.parent} holds the records of torch {' and '.join(recorded)}"
        elif self.build == "CPU" and has_cuda_code:
            sign = f"torch {self.version} is a CPU build, but {self.package} holds CUDA libraries"
        elif self.build == "CUDA" and cpu_records:
            sign = f"torch {self.version} is recorded as {cpu_records[0]}"
        else:
            return None
        any_cpu = self.build == "CPU" or cpu_records
        any_cuda = self.build == "CUDA" or has_cuda_code or any("+cu" in v for v in recorded)
        builds = "CPU and CUDA builds" if any_cpu and any_cuda else "several builds"
        return (
            f"{builds} of torch are installed over each other ({sign}); "
            "uninstall torch until its folder is gone, then install one build"
        )


def _constants(path: Path) -> dict[str, object]:
    """The names that the module at `path` sets to plain constants."""
    try:
        statements = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return {}
    values: dict[str, object] = {}
    for node in statements:
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            values[ast.unparse(target)] = node.value.value
    return values
