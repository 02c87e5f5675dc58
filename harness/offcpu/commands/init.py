"""`offcpu init`: add nox sessions, workflows and settings to the project in this folder."""

import argparse
import os
from pathlib import Path

from offcpu.errors import UsageError
from offcpu.scaffold.plan import Plan, make_plan
from offcpu.scaffold.workflows import nox_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it in the project's root. It never overwrites a file."


def main(args: argparse.Namespace) -> int:
    root = Path.cwd()
    try:
        plan = make_plan(root)
        _write(plan, root)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from error
    nox = nox_command(plan.noxfile.name)
    for note in plan.notes:
        print(f"\n{note}")
    print(
        "\nNext, run the tests in each device mode:\n\n"
        "    python -m pip install nox\n"
        f"    {nox} -s devices\n\n"
        f"Fix what it finds, or list it as known with `{nox} -s accept`.\n"
        'Then commit, and make "offcpu gate" a required status check on GitHub.'
    )
    return 0


def _write(plan: Plan, root: Path) -> None:
    for path, data in plan.files.items():
        shown = os.path.relpath(path, root)
        if os.path.lexists(path):
            print(f"kept      {shown} (it exists already)")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.write(data)
        print(f"wrote     {shown}")
    if plan.settings:
        with (root / "pyproject.toml").open("ab") as stream:
            stream.write(plan.settings)
        print("added to  pyproject.toml")
