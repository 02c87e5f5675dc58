"""Work through a list in forked children, so that a crash costs one item."""

import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

CRASHED = "crashed"
_SECONDS_AN_ITEM = 90
Work = Callable[[str], Iterable[tuple[str, str]]]


class StartAfresh(Exception):
    """This process can't be trusted any more, as after a device-side assert."""


def sweep(names: Sequence[str], work: Work, jobs: int) -> dict[tuple[str, str], str]:
    """Collect the (question, answer) pairs of `work(name)`; a later answer replaces an earlier.

    The parent must not have started CUDA.
    """
    answers: dict[tuple[str, str], str] = {}
    with ThreadPoolExecutor(jobs) as pool:
        for part in pool.map(lambda job: _share(list(names[job::jobs]), work), range(jobs)):
            answers.update(part)
    return dict(sorted(answers.items()))


def _share(names: list[str], work: Work) -> dict[tuple[str, str], str]:
    answers = {}
    while names:
        with tempfile.TemporaryFile("w+", buffering=1) as journal:
            if not (child := os.fork()):
                _work_through(names, work, journal)
            os.waitpid(child, 0)
            journal.seek(0)
            for name, question, answer in map(json.loads, journal):
                answers[name, question] = answer
                if name in names:
                    names.remove(name)
    return {key: answer for key, answer in answers.items() if answer}


def _work_through(names: list[str], work: Work, journal: IO[str]) -> None:
    try:
        for name in names:
            signal.alarm(_SECONDS_AN_ITEM)
            print(json.dumps([name, "", CRASHED]), file=journal)
            try:
                for question, answer in work(name):
                    print(json.dumps([name, question, answer]), file=journal)
            except StartAfresh:
                print(json.dumps([name, "", ""]), file=journal)
                break
            print(json.dumps([name, "", ""]), file=journal)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)
