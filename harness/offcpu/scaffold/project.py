"""What a project's files say that its tests need.

offcpu's noxfile uses this too, so it must import nothing that isn't installed along with nox.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from offcpu.errors import UsageError
from offcpu.probe.versions import NEWEST
from offcpu.text import parse_toml, read_text

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", ".git")
_TEST_NAMES = ("test", "tests", "testing")
_FILE_PATTERNS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "{}_requirements.txt",
    "requirements/{}.txt",
    "{}/requirements.txt",
)


def find_root(path: Path) -> Path:
    """The root of the project that holds the file or folder `path`."""
    start = path if path.is_dir() else path.parent
    folders = [start, *start.parents]
    for folder in folders:
        if any((folder / name).exists() for name in _MARKERS):
            return folder
    return next((folder.parent for folder in folders[:3] if folder.name in _TEST_NAMES), start)


@dataclass(frozen=True)
class Project:
    """A project's root, and its pyproject.toml, which is empty if there is none."""

    root: Path
    pyproject: dict[str, Any]

    @classmethod
    def read(cls, root: Path) -> "Project":
        file = root / "pyproject.toml"
        tables = parse_toml(read_text(file, str(file)), file) if file.exists() else {}
        for name in ("project", "tool", "dependency-groups"):
            if not isinstance(tables.get(name, {}), dict):
                raise UsageError(f"{file}: {name} must be a table")
        return cls(root, tables)

    def install_arguments(self) -> list[str]:
        """Arguments for `pip install` that bring in the project and what its tests need."""
        extras, groups, files = self._test_needs()
        arguments = []
        if self._is_package():
            arguments += ["-e", f".[{','.join(extras)}]" if extras else "."]
        else:
            arguments += map(str, self._declared(extras, []))
        for option, values in (("--group", groups), ("-r", files)):
            arguments += [word for value in values for word in (option, value)]
        return arguments

    def torch_versions(self) -> SpecifierSet:
        """The versions of torch that the project and its tests allow."""
        extras, groups, files = self._test_needs()
        needs = self._declared(extras, groups)
        for file in files:
            lines = read_text(self.root / file, file).lstrip("\ufeff").splitlines()
            needs += _parse([re.split(r"\s(?:#|\\|--)", line)[0] for line in lines])
        allowed = SpecifierSet()
        for need in needs:
            applies = need.marker is None or need.marker.evaluate({"extra": ""})
            if need.name.lower() == "torch" and applies:
                allowed &= need.specifier
        return allowed

    def torch_requirement(self, preferred: str) -> str:
        """A pin of the `preferred` release if the project allows it, or else its own range."""
        allowed = self.torch_versions()
        if allowed.contains(preferred, prereleases=True):
            return f"torch=={preferred}"
        if not any(clause.operator in ("==", "===", "~=") for clause in allowed):
            allowed &= f"<{NEWEST[0]}.{NEWEST[1] + 1}"
        return f"torch{allowed}"

    def pythons(self) -> SpecifierSet:
        """The Python versions that the project allows."""
        try:
            return SpecifierSet(self._metadata.get("requires-python", ""))
        except InvalidSpecifier as error:
            raise UsageError(f"{self.root / 'pyproject.toml'}: requires-python: {error}") from error

    @property
    def _metadata(self) -> dict[str, Any]:
        return dict(self.pyproject.get("project", {}))

    def _is_package(self) -> bool:
        if "build-system" in self.pyproject or (self.root / "setup.py").exists():
            return True
        # Left to guess, setuptools refuses a root that has several folders of code.
        guided = (self.root / "src").is_dir() or "setuptools" in self.pyproject.get("tool", {})
        return bool(self._metadata) and guided

    def _test_needs(self) -> tuple[list[str], list[str], list[str]]:
        """The extras, groups and files that are for testing; failing those, the `dev` ones."""
        for names in (_TEST_NAMES, ("dev",)):
            extras = [n for n in names if n in self._extras()]
            groups = [n for n in names if n in self.pyproject.get("dependency-groups", {})]
            files = self._existing([pattern.format(n) for n in names for pattern in _FILE_PATTERNS])
            if extras or groups or files:
                break
        return extras, groups, self._existing(["requirements.txt"]) + files

    def _extras(self) -> set[str]:
        """The extras' names. Those from setup.py are guesses; pip only warns of a wrong one."""
        names = set(self._metadata.get("optional-dependencies", {}))
        for file in self._existing(["setup.py", "setup.cfg"]):
            text = (self.root / file).read_text(encoding="utf-8", errors="replace")
            if "extras_require" in text:
                names.update(
                    re.findall(r"""(?m)(?:^|["'])(\w+)(?:["']\s*:|["']\]\s*=|\s*=)""", text)
                )
        return names

    def _declared(self, extras: list[str], groups: list[str]) -> list[Requirement]:
        """The requirements in pyproject.toml, through references to other extras and groups."""
        found = _parse(self._metadata.get("dependencies", []))
        extras, groups = list(extras), list(groups)  # both grow as references turn up
        for name in groups:
            entries = self.pyproject.get("dependency-groups", {}).get(name, [])
            included = {e.get("include-group", "") for e in entries if isinstance(e, dict)}
            groups += sorted(included - {*groups})
            found += _parse(entries)
        own_name = canonicalize_name(self._metadata.get("name", ""))
        for name in extras:
            for need in _parse(self._metadata.get("optional-dependencies", {}).get(name, [])):
                if canonicalize_name(need.name) == own_name:
                    extras += sorted(need.extras - {*extras})
                else:
                    found.append(need)
        return found

    def _existing(self, names: list[str]) -> list[str]:
        return [name for name in names if (self.root / name).is_file()]


def _parse(entries: list[Any]) -> list[Requirement]:
    """The requirements among `entries`. The rest are comments, options, or for pip to refuse."""
    needs = []
    for entry in entries:
        with suppress(InvalidRequirement):
            needs += [Requirement(entry)] if isinstance(entry, str) else []
    return needs
