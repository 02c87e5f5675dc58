"""nox sessions that run a test suite in each of offcpu's device modes. `nox -l` lists them."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import nox

# nox's own patience is a fraction of a second, and offcpu needs more to keep its results.
GRACE = 60
OPTIONS = ("--modes", "--require", "--out", "--xfails", "--timeout", "--jobs", "--shard", "--label")


@dataclass(frozen=True)
class Suite:
    """The tests to run, and what they need."""

    root: Path
    torch: Sequence[str]  # installed once for all sessions; torch itself comes first
    install: Sequence[str] = ()  # arguments for `pip install`, run in the root
    pytest_args: Sequence[str] = ()
    out: Path | None = None  # in place of the configured output folder


def add_sessions(offcpu: Sequence[str], suite: Callable[[nox.Session, list[str]], Suite]) -> None:
    """Define the sessions. `offcpu` is the arguments that make pip install it.

    `suite` is given the session and the command line's pytest arguments.
    """

    def run(session: nox.Session, *defaults: str) -> None:
        options, pytest_args = split_options(session)
        chosen = suite(session, pytest_args)
        pins = share_torch(session, chosen.torch)
        session.chdir(chosen.root)
        install(session, *offcpu, *pins, *chosen.install)
        call_offcpu(session, chosen, "run", *defaults, *options, "--", *chosen.pytest_args)

    @nox.session
    def devices(session: nox.Session) -> None:
        """Run the tests in every mode that this machine can, then show the matrix and the gate."""
        run(session)

    def add_mode(mode: str) -> None:
        def one_mode(session: nox.Session) -> None:
            run(session, f"--modes={mode}", f"--require={mode}")

        one_mode.__doc__ = f"Run the tests in {mode} mode alone."
        nox.session(name=mode, default=False)(one_mode)

    for mode in ("cpu", "meta", "fake", "cuda"):
        add_mode(mode)

    @nox.session(default=False)
    def accept(session: nox.Session) -> None:
        """Bring the expected-failure lists in line with the last run."""
        options, paths = split_options(session)
        chosen = suite(session, paths)
        install(session, *offcpu)
        session.chdir(chosen.root)
        call_offcpu(session, chosen, "accept", *options)

    @nox.session(default=False)
    def plan(session: nox.Session) -> None:
        """For CI: lay out the jobs of the scheduled matrix. Installs no torch."""
        install(session, *offcpu)
        session.run("python", "-m", "offcpu.ci", "plan", *session.posargs)

    @nox.session(default=False)
    def gate(session: nox.Session) -> None:
        """For CI: merge the jobs' results and judge them. Installs no torch."""
        install(session, *offcpu)
        session.run("python", "-m", "offcpu.ci", "gate", *session.posargs)


def call_offcpu(session: nox.Session, suite: Suite, command: str, *args: str) -> None:
    out = [f"--out={suite.out}"] if suite.out else []
    session.run("python", "-m", "offcpu", command, *out, *args, interrupt_timeout=GRACE)


def split_options(session: nox.Session) -> tuple[list[str], list[str]]:
    """The options that are for offcpu itself, and the rest, which are for pytest."""
    options, rest = [], []
    words = (word for word in session.posargs if word != "--")
    for word in words:
        name, equals, value = word.partition("=")
        if name in OPTIONS:
            value = value if equals else next(words, "")
            if value and name in ("--out", "--xfails"):
                value = str(Path(session.invoked_from, value).absolute())
            options.append(f"{name}={value}")
        elif word == "--no-report":
            options.append(word)
        else:
            rest.append(word)
    return options, rest


def install(session: nox.Session, *args: str) -> None:
    if session.venv_backend != "none":  # `nox --no-venv` uses what is installed already
        session.install(*args)


def share_torch(session: nox.Session, requirements: Sequence[str]) -> list[str]:
    """Put torch on the session's path, from a folder that is installed once for all sessions.

    Returns the requirements. Give them to later installs, so that pip keeps this torch.
    OFFCPU_TORCH, such as `2.12`, asks for another release.
    """
    pins = list(requirements)
    if version := os.environ.get("OFFCPU_TORCH"):
        pins[0] = f"torch=={version}.*"
    if session.venv_backend in ("none", "uv"):  # uv links from its cache, and reads no .pth file
        return pins
    ask = "import sysconfig as s; print(s.get_config_var('EXT_SUFFIX'), s.get_path('purelib'))"
    answer = session.run_install("python", "-c", ask, silent=True, log=False, stderr=None)
    if not answer:  # `nox -R` installs nothing
        return pins
    abi, packages = str(answer).strip().split(" ", 1)
    indexes = [os.environ.get(name) for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")]
    key = hashlib.sha256(repr((abi, pins, indexes)).encode()).hexdigest()[:12]
    folder = session.cache_dir.resolve() / f"torch-{key}"
    if not folder.exists():
        draft = folder.with_suffix(f".{os.getpid()}")  # half an install must never be reused
        try:
            session.install("--target", str(draft), *pins)
            if not folder.exists():
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    Path(packages, "shared-torch.pth").write_text(f"{folder}\n", encoding="utf-8")
    return pins
