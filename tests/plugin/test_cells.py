"""Every kind of test gets one right cell, however pytest was started."""

import pytest

SUITE = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        addopts = "--strict-markers --doctest-modules"
        filterwarnings = ["error"]
        junit_family = "xunit1"
    """,
    "tests/test_kinds.py": '''
        import unittest
        import pytest

        def documented():
            """
            >>> 1 + 1
            3
            """

        @pytest.fixture
        def bad_setup():
            raise OSError("no setup")

        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("no teardown")

        def test_pass(record_property): record_property("accuracy", 0.9)
        def test_fail(): print("said \\x00 this"); assert 1 == 2
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_fail_then_teardown(bad_teardown): assert 0
        def test_skip(): pytest.skip("not today")

        @pytest.mark.xfail
        def test_xfail(): assert 0
        @pytest.mark.xfail
        def test_xpass(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass

        @pytest.mark.xdist_group("one")
        @pytest.mark.parametrize("text", ["a::b <&> \\x07 é"])
        def test_odd_id(text): pass

        @pytest.mark.skip_mode("meta", "cpu", reason="too slow")
        def test_skip_mode(): assert 0
        @pytest.mark.skip_mode("fake")
        @pytest.mark.xfail_mode("fake")
        def test_marked_for_others(device_mode): assert device_mode == "cpu"
        @pytest.mark.xfail_mode("cpu", raises=KeyError)
        def test_xfail_mode(): raise KeyError
        @pytest.mark.xfail_mode("cpu")
        def test_xfail_mode_is_strict(): pass
        @pytest.mark.skip_mode("faek")
        def test_misspelt_mode(): pass

        class Case(unittest.TestCase):
            def test_fail(self): self.assertEqual(1, 2)
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.expectedFailure
            def test_unexpected(self): pass
            def test_subtests(self):
                for n in range(3):
                    with self.subTest(n=n):
                        self.assertNotEqual(n, 1)
    ''',
    "tests/test_subtests.py": """
        import pytest

        def test_one_fails(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    assert n != 1

        test_one_fails_listed = test_one_fails

        def test_one_skips(subtests):
            with subtests.test():
                pytest.skip()
    """,
    "tests/test_reruns.py": """
        import pytest
        attempts = []

        @pytest.mark.flaky(reruns=2)
        def test_second_time():
            attempts.append(1)
            assert len(attempts) > 1

        @pytest.mark.flaky(reruns=2)
        def test_never(): assert 0
    """,
    "tests/test_unimportable.py": "import missing_module",
    "tests/test_skipped_file.py": "import pytest; pytest.skip('no', allow_module_level=True)",
    "tests/broken/conftest.py": "raise KeyError('in conftest')",
    "tests/broken/test_below.py": "def test_below(): pass",
    "tests/xfails/cpu.txt": "*_listed",
}
EXPECTED = {
    "test_kinds.documented": "failed",
    "test_pass": "passed",
    "test_fail": "failed",
    "test_setup": "error",
    "test_teardown": "error",
    "test_fail_then_teardown": "failed",
    "test_skip": "skipped",
    "test_xfail": "xfailed",
    "test_xpass": "xpassed",
    "test_strict": "xpassed",
    r"test_odd_id[a::b <&> \x07 \xe9]": "passed",
    "test_skip_mode": "skipped",
    "test_marked_for_others": "passed",
    "test_xfail_mode": "xfailed",
    "test_xfail_mode_is_strict": "xpassed",
    "test_misspelt_mode": "error",
    "Case::test_fail": "failed",
    "Case::test_expected": "xfailed",
    "Case::test_unexpected": "xpassed",
    "Case::test_subtests": "failed",
    "test_one_fails": "failed",
    "test_one_fails_listed": "xfailed",
    "test_one_skips": "passed",
    "test_second_time": "passed",
    "test_never": "failed",
    "tests/test_unimportable.py": "error",
    "tests/test_skipped_file.py": "skipped",
    "tests/broken": "error",
}
BY_HAND = ["pytest", "--device-mode=cpu", "--junitxml=offcpu-report/cpu.xml", "--junit-prefix=p"]
XDIST = ["-n2", "--dist=loadgroup"]
WAYS = {
    "offcpu run": ["offcpu", "run", "--modes=cpu"],
    "offcpu run with xdist": ["offcpu", "run", "--modes=cpu", "--", *XDIST],
    "by hand": BY_HAND,
    "by hand with xdist": BY_HAND + XDIST,
}


@pytest.fixture(scope="module", params=WAYS)
def ran(request, make_project):
    project = make_project(SUITE)
    finished = project.run(*WAYS[request.param])
    assert finished.status == 1, finished.output
    return project


def test_outcomes(ran):
    results = ran.results()
    assert results.outcomes == EXPECTED
    assert results.run.get("status", "complete") == "complete"
    assert results.run["mode"] == "cpu"


def test_details(ran):
    results = ran.results()
    flagged = {
        flag: {test.rpartition("::")[2] for test, cell in results.cells.items() if cell.get(flag)}
        for flag in ("strict", "flaky", "collection")
    }
    assert flagged == {
        "strict": {"test_strict", "test_xfail_mode_is_strict", "test_unexpected"},
        "flaky": {"test_second_time"},
        "collection": {"tests/test_unimportable.py", "tests/test_skipped_file.py", "tests/broken"},
    }
    assert results.named("test_skip_mode")["reason"] == "too slow"
    assert results.named("::test_pass") == {"outcome": "passed"}
    cases = {test.partition("::")[2]: case for test, case in results.cases.items()}
    assert "assert 1 == 2" in cases["test_fail"].find("failure").get("message")
    assert "did you mean 'fake'?" in cases["test_misspelt_mode"].find("error").text
    assert cases["test_pass"].find("properties/property[@name='accuracy']").get("value") == "0.9"


def test_the_merger_reads_the_same(ran):
    assert ran.offcpu("report", "offcpu-report/cpu.xml").status == 1
    tests = {test["id"]: test["cells"]["cpu"]["outcome"] for test in ran.matrix()["tests"]}
    assert tests == {test: cell["outcome"] for test, cell in ran.results().cells.items()}
