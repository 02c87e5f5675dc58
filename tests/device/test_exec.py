import subprocess
import sys

import pytest

from offcpu.errors import UsageError
from offcpu.sizes import parse_size

PROGRAM = """
import sys, torch, sibling
print(__name__, sys.argv[1:], torch.cuda.device_count(), (torch.ones(1).cuda(1) * 2).tolist())
sys.exit(7)
"""


def offcpu_exec(folder, *args):
    command = [sys.executable, "-m", "offcpu", "exec", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_runs_a_program_as_python_would(tmp_path, target):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sibling.py").touch()
    done = offcpu_exec(tmp_path, "--fake-gpus", "2", *target, "-m", "--", "--fake-gpus=9")
    assert done.stdout == "__main__ ['-m', '--', '--fake-gpus=9'] 2 [2.0]\n"
    assert done.returncode == 7


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "needs a script"),
        (["missing.py"], "no script missing.py"),
        (["-m", "missing"], "no module missing"),
        (["--fake-gpus", "0", "-m", "this"], "must be from 1 to 64"),
        (["--fake-memory", "lots", "-m", "this"], "is not a size"),
    ],
)
def test_bad_usage(tmp_path, args, message):
    done = offcpu_exec(tmp_path, *args)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_torch_that_is_not_supported(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1'")
    done = offcpu_exec(tmp_path, "-m", "this")
    assert done.returncode == 2 and "2.9.1" in done.stderr and "2.11" in done.stderr


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 2**33), (" 1.5 gb ", 1_500_000_000), ("8G", 2**33), ("512MiB", 2**29), ("10", 10)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1GiB", "8 gigs", "GiB", "1,5GB"])
def test_not_sizes(text):
    with pytest.raises(UsageError, match="not a size"):
        parse_size(text)
