"""`pytest --device-mode` by hand, with a list."""

import pytest

SUITE = {
    "tests/test_a.py": """
        import os, pytest

        def test_fails(): assert 0
        def test_passes(): pass
        def test_kills(): os.abort()

        @pytest.mark.parametrize("n", [0, 1])
        def test_half(n): assert n

        @pytest.mark.parametrize("n", [0, 1])
        def test_half_skipped(n): n or pytest.skip()
    """,
    "tests/test_b.py": "def test_half(): pass",
    "tests/test_unimportable.py": "import missing_module",
    "tests/test_deadly.py": "import os; os.abort()",
}
LIST = """\
tests/test_a.py::test_fails  # a known bug
[dont-run] tests/test_a.py::test_kills
[dont-run] tests/test_deadly.py
tests/test_unimportable.py
tests/*.py::test_half*
[flaky] tests/test_a.py::test_passes
[torch<1] tests/test_b.py::test_half
tests/test_a.py::test_half_skipped
"""
CPU = ("--device-mode=cpu", "--junitxml=cpu.xml")


@pytest.fixture
def listing(make_project):
    return lambda text: make_project({**SUITE, "tests/xfails/cpu.txt": text})


def test_listed_failures_do_not_fail_pytest(listing):
    project = listing(LIST + "tests/test_a.py::test_gone\ntests/test_gone.py::*\n")
    finished = project.pytest(*CPU)
    assert finished.status == 0, finished.output
    results = project.results("cpu.xml")
    assert results.named("test_fails") == {
        "outcome": "xfailed",
        "listed": "tests/xfails/cpu.txt:1",
        "reason": "a known bug",
    }
    assert results.named("test_kills")["not_run"] and results.named("test_deadly.py")["not_run"]
    assert results.outcomes["tests/test_unimportable.py"] == "xfailed"
    assert results.named("test_passes")["flaky"]
    assert results.run["unmatched"] == [
        "tests/xfails/cpu.txt:9: tests/test_a.py::test_gone",
        "tests/xfails/cpu.txt:10: tests/test_gone.py::*",
    ]
    assert "matches no test: tests/xfails/cpu.txt:9" in finished.output


@pytest.mark.parametrize("arguments", [[], ["-n2"], ["tests"]])
def test_stale_entries_fail_it_and_are_named(listing, arguments):
    project = listing(LIST.replace("[flaky] ", "") + "tests/test_b.py\ntests/test_b.py::test_h*\n")
    finished = project.pytest(*CPU, *arguments)
    assert finished.status == 1
    assert sorted(line for line in finished.output.splitlines() if "is stale" in line) == [
        "tests/xfails/cpu.txt:10 is stale: tests/test_b.py::test_half passes; remove the entry",
        "tests/xfails/cpu.txt:6 is stale: tests/test_a.py::test_passes passes; remove the entry",
        "tests/xfails/cpu.txt:9 is stale: tests/test_b.py passes; remove the entry",
    ]


@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "test_b"],
        ["tests/test_b.py"],
        ["tests/test_a.py::test_half[1]"],
        ["--ignore=tests/test_a.py"],
        ["--ignore-glob=*_a.py"],
    ],
)
def test_a_selection_makes_no_entry_stale_or_unmatched(listing, selection):
    project = listing("tests/*.py::test_half*\ntests/test_a.py::test_fails\n")
    for name in ("test_unimportable.py", "test_deadly.py"):
        (project.root / "tests" / name).unlink()
    finished = project.pytest(*CPU, *selection)
    assert finished.status == 0, finished.output
    run = project.results("cpu.xml").run
    assert (run["partial"], run.get("unmatched")) == (["tests/xfails/cpu.txt:1"], None)


def test_an_unreadable_line_stops_pytest(listing):
    finished = listing("# fine\n[flakey] tests/test_b.py::test_half").pytest(*CPU)
    assert finished.status == pytest.ExitCode.USAGE_ERROR
    assert "tests/xfails/cpu.txt:2: unknown mark 'flakey'" in finished.output


def test_a_workers_crash_has_its_line(listing):
    project = listing(LIST.replace("[dont-run] tests/test_a.py::test_kills", ""))
    finished = project.pytest(*CPU, "-n1")
    assert finished.status == 1
    assert 'test_a.py", line 5 in test_kills' in finished.output
    results = project.results("cpu.xml")
    assert results.named("test_kills")["outcome"] == "crashed"
    assert results.named("test_kills")["findings"][0]["at"] == "tests/test_a.py:5"
    assert "status" not in results.run


def test_no_older_file_outlives_a_crash(listing):
    project = listing("")
    project.pytest(*CPU, "tests/test_b.py")
    assert project.results("cpu.xml").outcomes == {"test_half": "passed"}
    assert project.pytest(*CPU).status < 0
    assert project.results("cpu.xml").run["status"] == "incomplete"


def test_pytest_exit_leaves_an_incomplete_file(make_project):
    project = make_project(
        {"test_a.py": "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('bye', 0)"}
    )
    project.pytest(*CPU)
    results = project.results("cpu.xml")
    assert results.outcomes == {"test_a": "passed"}
    assert results.run["reason"] == "pytest stopped: bye; 1 of 2 tests didn't run"
