"""Other projects' test suites, from their source distributions, timed by the wall clock."""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Row

SUITES = {
    "roma==1.8.0": ["--rootdir=test", "--confcutdir=test", "test", "-k", "not compile"],
    "zuko==1.6.0": ["tests"],
}
PYTEST = ["pytest", "-q"]


def fetch(requirement: str, folder: Path) -> Path:
    name = requirement.partition("==")[0]
    download = ["pip", "-qq", "download", "--no-deps", "--no-binary", name, "-d", str(folder)]
    subprocess.run([sys.executable, "-m", *download, requirement], check=True)
    with tarfile.open(next(folder.glob(f"{name}-*.tar.gz"))) as archive:
        archive.extractall(folder / name, filter="data")
    return next((folder / name).iterdir())


def seconds(source: Path, *command: str) -> float:
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(source)}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=source, env=env, capture_output=True, check=False
    )
    if done.returncode > 1:  # a failing test still took its time
        raise RuntimeError(f"{' '.join(command)}:\n{done.stdout.decode()}{done.stderr.decode()}")
    elapsed = time.perf_counter() - start
    print(f"{source.name}: {' '.join(command[:4])}: {elapsed:.1f} s", file=sys.stderr)
    return elapsed


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        (roma, roma_args), (zuko, zuko_args) = (
            (fetch(requirement, Path(scratch)), args) for requirement, args in SUITES.items()
        )
        modes = "cpu", "meta", "fake"
        alone = {m: seconds(roma, *PYTEST, f"--device-mode={m}", *roma_args) for m in modes}
        yield "roma's suite, fake", "the CPU", alone["fake"] / alone["cpu"], 2.5
        together = seconds(roma, "offcpu", "run", "--modes", ",".join(modes), "--", *roma_args)
        work = "`offcpu run` of roma's suite in three modes"
        yield work, "three pytest runs in turn", together / sum(alone.values()), 0.65
        pairs = [
            [seconds(zuko, *PYTEST, *mode, *zuko_args) for mode in (["--device-mode=cpu"], [])]
            for _ in range(2)
        ]
        with_plugin, plain = map(min, zip(*pairs, strict=True))
        yield "zuko's suite, `--device-mode=cpu`", "plain pytest", with_plugin / plain, 1.05
