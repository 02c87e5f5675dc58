"""Checking the native libraries of torch and of its CUDA packages for damage.

A library that was stripped or patched differs from its record and still works, so damage only
ever explains a failure; it never stops a mode by itself.
"""

import base64
import csv
import hashlib
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_NATIVE = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$")


@dataclass(frozen=True)
class _Library:
    path: Path
    owner: str  # the package to reinstall
    size: int | None = None  # as recorded
    digest: str = ""  # as recorded: `ALGORITHM=VALUE`


def find_damage(package: Path, *, contents: bool) -> str | None:
    """Describe the first damaged library of the torch in `package`, or return None.

    Sizes and headers take milliseconds. `contents` also compares hashes, which reads gigabytes.
    """
    libraries = {library.path: library for library in _libraries(package)}.values()
    for check in (_wrong_size, _wrong_contents) if contents else (_wrong_size,):
        for library in libraries:
            try:
                fault = check(library)
            except FileNotFoundError:
                fault = "is missing, though it is in its package's record"
            except OSError as error:
                fault = f"can't be read ({error.strerror})"
            if fault:
                return f"the native library {library.path} {fault}; reinstall {library.owner}"
    return None


def _libraries(package: Path) -> Iterator[_Library]:
    """Every library on disk, then every recorded one: conda and source builds have no record."""
    for path in sorted(package.glob("lib/*")):
        if _NATIVE.search(path.name) and path.is_file():
            yield _Library(path, "torch")
    site = package.parent
    for pattern in ("torch-*.dist-info/RECORD", "nvidia_*.dist-info/RECORD"):
        for record in sorted(site.glob(pattern)):
            owner = record.parent.name.partition("-")[0].replace("_", "-")
            lines = record.read_text(encoding="utf-8", errors="replace").splitlines()
            for row in csv.reader(line for line in lines if _might_be_native(line)):
                if len(row) == 3 and _NATIVE.search(row[0]) and row[2].isdecimal():
                    yield _Library(site / row[0], owner, int(row[2]), row[1])


def _might_be_native(line: str) -> bool:
    return ".so" in line or ".dylib" in line or ".dll" in line or ".pyd" in line


def _wrong_size(library: _Library) -> str | None:
    size = library.path.stat().st_size
    if size == library.size:
        return None
    own_size = _size_by_header(library.path)
    whole = library.size if own_size is None else own_size
    if whole is not None and size < whole:
        return f"is truncated ({size:,} of {library.size or whole:,} bytes)"
    if library.size is not None:
        return f"differs from its package's record ({size:,} bytes, not {library.size:,})"
    return None if size else "is truncated (0 bytes)"


def _size_by_header(path: Path) -> int | None:
    """Where a 64-bit little-endian ELF file's section table ends; None for other formats."""
    with path.open("rb") as stream:
        header = stream.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\x02\x01"):
        return None
    table, entry_size, entries = struct.unpack_from("<Q10xHH", header, 40)
    return int(table + entry_size * entries) or None


def _wrong_contents(library: _Library) -> str | None:
    algorithm, _, recorded = library.digest.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return None
    digest = hashlib.new(algorithm)
    with library.path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    found = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    if recorded.rstrip("=") in (found, digest.hexdigest()):  # some wheels record it in hex
        return None
    return f"differs from its package's record (its {algorithm} hash has changed)"
