"""What the simulated device costs. Sides take turns, and the best of three processes counts."""

import json
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import Row

CHAIN = "a chain of tiny operations"
STEP = "a transformer's training step, fake"


def run(workload: str, *places: str, repeats: int = 3) -> list[tuple[float, float]]:
    """For each place, the least seconds and the least memory."""
    found: dict[str, list[list[float]]] = {place: [] for place in places}
    for _ in range(repeats):
        for place in places:
            command = [sys.executable, "-m", "benchmarks.workloads", workload, place]
            found[place].append(json.loads(subprocess.check_output(command)))
    return [(min(r[0] for r in runs), min(r[1] for r in runs)) for runs in found.values()]


def measure() -> Iterator[Row]:
    places = "fake", "wrapper", "fake-tensor-mode", "cpu-beside-fake", "cpu", "meta", "torch-meta"
    seconds = {place: r[0] for place, r in zip(places, run("tiny", *places), strict=True)}
    print({place: f"{value * 1e6:.1f} µs" for place, value in seconds.items()}, file=sys.stderr)
    for work, against, place, baseline, target in [
        (f"{CHAIN}, fake", "a minimal wrapper subclass", "fake", "wrapper", 0.35),
        (f"{CHAIN}, fake", "FakeTensorMode", "fake", "fake-tensor-mode", 0.1),
        (f"{CHAIN} on the CPU, with the device up", "plain torch", "cpu-beside-fake", "cpu", 1.15),
        (f"{CHAIN}, meta", "torch's meta device", "meta", "torch-meta", 1.25),
    ]:
        yield work, against, seconds[place] / seconds[baseline], target
    fake, cpu = run("transformer", "fake", "cpu")
    yield f"{STEP}: time", "the CPU", fake[0] / cpu[0], 1.15
    yield f"{STEP}: peak memory", "the CPU", fake[1] / cpu[1], 1.15
    up, imported = run("start", "fake", "import")
    yield "bringing the device up", "`import torch`", up[0] / imported[0], 0.25
    ((_, growth),) = run("endurance", "fake", repeats=1)
    yield "memory after a million operations", "after ten thousand", growth, 1.01
