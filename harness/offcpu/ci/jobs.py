"""Judging the jobs that the gate waits for. Whatever isn't known to be fine is a failure."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offcpu.errors import UsageError

GPU_JOB = "cuda"
_WORDS = {"failure": "failed", "cancelled": "was cancelled", "skipped": "was skipped"}


def job_results(env: Mapping[str, str]) -> dict[str, str]:
    """Each job's result, from NEEDS, which the workflow sets to `toJSON(needs)`."""
    needs = _json_object(env.get("NEEDS", ""))
    if not needs:
        raise UsageError("NEEDS must hold toJSON(needs), with at least one job")
    return {
        name: str(job.get("result", "") if isinstance(job, dict) else "")
        for name, job in needs.items()
    }


def gpu_expected(env: Mapping[str, str]) -> bool:
    """Whether the GPU job had to run. Worked out afresh, so that a slip in its `if:` shows."""
    switch = env.get("OFFCPU_GPU_RUNNER", "")
    if switch.lower() not in ("", "true", "false"):  # GitHub's == ignores case, but not spaces
        raise UsageError(f"the variable OFFCPU_GPU_RUNNER must be true or false, not {switch!r}")
    return switch.lower() == "true" and not _from_a_fork(env)


def failures(results: Mapping[str, str], *, gpu: bool) -> list[str]:
    """A reason to fail for each job that had to succeed and didn't."""
    return [
        f"the job {name!r} {_WORDS.get(result, 'gave no result')}"
        for name, result in results.items()
        if result != "success" and (name, result, gpu) != (GPU_JOB, "skipped", False)
    ]


def _from_a_fork(env: Mapping[str, str]) -> bool:
    if env.get("GITHUB_EVENT_NAME") != "pull_request":
        return False
    try:
        event = _json_object(Path(env["GITHUB_EVENT_PATH"]).read_text(encoding="utf-8"))
        source = event["pull_request"]["head"]["repo"]  # null once the fork is deleted
        return not source or bool(source["full_name"].lower() != env["GITHUB_REPOSITORY"].lower())
    except (OSError, KeyError, TypeError) as error:
        raise UsageError(f"can't tell whether the pull request is a fork's: {error!r}") from error


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
