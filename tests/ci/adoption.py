"""From installing offcpu to a green gate in someone else's project, with real installs.

`nox -s adoption` runs this file. It needs a package index, so `nox -s tests` leaves it out.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "shifter"
version = "1"
dependencies = ["torch>=2"]

[dependency-groups]
test = ["six"]
"""
LIBRARY = "import torch\n\ndef shift(x):\n    return x + torch.arange(len(x))\n"
TESTS = """\
import six, torch
from shifter import shift

def test_shift():
    assert shift(torch.ones(3, device="cuda" if torch.cuda.is_available() else "cpu"))[2] == 3
"""


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path, commit):
    """A pip requirement for a copy of offcpu, in a folder that the test deletes after use."""
    copy = tmp_path / "source"
    shutil.copytree(
        ROOT / "harness", copy / "harness", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if request.param == "git":
        commit(copy)
        return f"git+{copy.as_uri()}"
    subprocess.run([sys.executable, "-m", "build"], cwd=copy, check=True)
    return str(next(copy.glob("dist/*.whl")))


def test_from_init_to_a_green_gate(source, tmp_path, github):
    from_git = source.startswith("git+")
    project, tools = tmp_path / "project", tmp_path / "tools"
    files = {
        "pyproject.toml": PYPROJECT,
        "src/shifter/__init__.py": LIBRARY,
        "tests/test_it.py": TESTS,
    }
    if from_git:
        files |= {"noxfile.py": "import nox\n", ".gitignore": "*.whl\n.nox\noffcpu-report\n"}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    cache = Path(os.environ.get("OFFCPU_NOX_CACHE", tmp_path / "cache"))
    cache.mkdir(exist_ok=True)
    (project / ".nox").mkdir()
    (project / ".nox/.cache").symlink_to(cache)  # saves installing torch again
    venv.create(tools, with_pip=True, symlinks=True)
    env = os.environ | {"PATH": f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def shell(command, status=0):
        done = subprocess.run(
            command, shell=True, cwd=project, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    shell(f"python -m pip install '{source}'")
    printed = shell("offcpu init")
    shutil.rmtree(tmp_path / "source")

    install_nox, devices = re.findall(r"^    (.+)", printed, re.MULTILINE)
    shell(install_nox)
    shell(devices, status=1)
    matrix = json.loads((project / "offcpu-report/matrix.json").read_text())
    (test,) = matrix["tests"]
    assert test["verdict"] == "off-cpu"
    assert not list((project / ".nox").glob("*/lib/*/site-packages/torch"))  # only the shared one

    shell(re.search(r"`(.+ accept)`", printed)[1])
    if from_git:  # the jobs are the same from here on, so once is enough
        jobs = github(project, bin_folder=tools / "bin", nox_cache=cache).play("offcpu.yml")
        assert jobs["offcpu gate"].result == "success", [job.log for job in jobs.values()]
        assert "torch" not in "".join(re.findall("pip install.*", jobs["offcpu gate"].log))
    else:
        shell(f"{devices} -R")
