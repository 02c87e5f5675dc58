"""Reading what people type: files from any editor, and names with a slip in them."""

import codecs
import difflib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from offcpu.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, shown: str) -> str:
    """The text of a UTF-8 file, or of one whose byte order mark names another encoding.

    Line endings are kept, and so is a UTF-8 mark, as U+FEFF. Errors call the file `shown`.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{shown}: {error.strerror}") from error
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    else:
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise UsageError(f"{shown}:{line}: this line isn't UTF-8 text; save the file as UTF-8")


def parse_toml(text: str, file: Path) -> dict[str, Any]:
    """The tables in `text`, which came from `file`."""
    try:
        return tomllib.loads(text.lstrip("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: {error}") from error


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """The message for a `name` that isn't among `choices`, with the nearest one that is."""
    names = list(choices)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return f"unknown {what} {name!r}; {hint}"
