"""Small projects in which tests run pytest and offcpu as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

# What the pytest and the CI job around these tests would otherwise hand down.
INHERITED = ("PYTEST_", "OFFCPU_", "GITHUB_", "OMP_NUM_THREADS", "FORCE_COLOR", "COVERAGE_")


@dataclass
class Finished:
    status: int
    output: str


@dataclass
class Results:
    """One JUnit file: its run record, and each test's cell record and element by node id."""

    run: dict
    cells: dict
    cases: dict

    def named(self, name):
        """The cell of the one test whose id ends with `name`."""
        (cell,) = (cell for test, cell in self.cells.items() if test.endswith(name))
        return cell

    @property
    def outcomes(self):
        return {test.partition("::")[2] or test: c["outcome"] for test, c in self.cells.items()}


class Project:
    def __init__(self, root, files):
        self.root = root
        self.write({"pyproject.toml": "", **files})

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def start(self, module, *words, env=None, cwd="."):
        clean = {name: v for name, v in os.environ.items() if not name.startswith(INHERITED)}
        return subprocess.Popen(
            [sys.executable, "-m", module, *words],
            cwd=self.root / cwd,
            env={**clean, "COLUMNS": "200", **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, module, *words, **options):
        with self.start(module, *words, **options) as process:
            try:
                output, _ = process.communicate(timeout=300)
            finally:
                process.terminate()
        return Finished(process.returncode, output)

    def pytest(self, *words, **options):
        return self.run("pytest", *words, **options)

    def offcpu(self, *words, **options):
        return self.run("offcpu", *words, **options)

    def results(self, path="offcpu-report/cpu.xml"):
        def value(element, name):
            return json.loads(element.find(f"properties/property[@name='{name}']").get("value"))

        suite = ElementTree.parse(self.root / path).find("testsuite")
        cases = {value(case, "offcpu.id"): case for case in suite.iter("testcase")}
        cells = {test: value(case, "offcpu.cell") for test, case in cases.items()}
        return Results(value(suite, "offcpu.run"), cells, cases)

    def matrix(self):
        return json.loads((self.root / "offcpu-report/matrix.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def mode():
    """Set OFFCPU_TEST_MODE=cuda to run the tests that take this on a real GPU."""
    return os.environ.get("OFFCPU_TEST_MODE", "fake")


@pytest.fixture(scope="session")
def make_project(tmp_path_factory):
    """Takes the project's files, as text by path."""
    return lambda files: Project(Path(tmp_path_factory.mktemp("project")), files)
