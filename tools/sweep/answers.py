"""Files of recorded answers, and how one set of answers is held against another."""

import gzip
import re
from collections import Counter
from pathlib import Path

from tools.sweep.questions import SIDES
from tools.sweep.workers import CRASHED

Answers = dict[tuple[str, str], str]
# A runtime that runs no kernels, or a library's own refusal, says nothing about torch's rules.
_NOISE = re.compile(r"CUDNN_STATUS|CUBLAS_STATUS|cusolver|CUDA error|out of memory")


def write(path: Path, source: str, answers: Answers) -> None:
    lines = [f"# {source}", *(f"{name}\t{key}\t{text}" for (name, key), text in answers.items())]
    path.write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))


def read(path: Path) -> tuple[str, Answers]:
    """What was asked (`torch 2.11.0+cu130 on NVIDIA H200`), and its answers."""
    source, *lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    rows = (line.split("\t", 2) for line in lines)
    return source.removeprefix("# "), {(name, key): text for name, key, text in rows}


def sides(answer: str) -> tuple[str, str] | None:
    """The GPU's answer and the CPU's, if there is anything to learn from them."""
    on_gpu, _, on_cpu = answer.partition(SIDES)
    return (on_gpu, on_cpu) if on_cpu and not _NOISE.search(on_gpu) else None


def compare(recorded: Answers, found: Answers) -> Counter[str]:
    """Print each difference, and count the questions by how they came out."""
    tally: Counter[str] = Counter()
    for key, answer in recorded.items():
        if not (pair := sides(answer)) or key not in found:
            continue
        wanted, on_cpu = pair
        got = found[key].partition(SIDES)[0]
        if wanted.startswith("raises") and on_cpu.startswith("raises") and got != CRASHED:
            continue  # wrong anywhere, so no test of a GPU's rules
        verdict = _verdict(wanted, got)
        tally[verdict] += 1
        if verdict not in ("same", "other words"):
            print(f"{verdict}: {' '.join(key)}: {wanted[:150]} / {got[:150]}")
    return tally


def _verdict(wanted: str, got: str) -> str:
    if got in (wanted, CRASHED):
        return "same" if got == wanted else "crashed"
    if wanted.startswith("raises"):
        return "other words" if got.startswith("raises") else "missed"
    return "false alarm" if got.startswith("raises") else "other result"
