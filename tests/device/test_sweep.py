"""A few operators of each sweep; `nox -s sweep` runs them all."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_values_and_gradients_are_the_cpus():
    only = r"^(add|matmul|fft\.rfft|index_put|linalg\.svd|nn\.functional\.(conv2d|batch_norm))$"
    command = [sys.executable, "-m", "tools.sweep", "values", "--jobs=1", "--only", only]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert output.startswith("7 operators") and "differ" not in output
