"""What the parts of the plugin share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from offcpu.config import Settings
    from offcpu.xfails.matching import Matcher


@dataclass
class Context:
    """Found at `config.stash[CONTEXT]` when there is a mode, before any conftest.py is imported."""

    mode: str
    settings: "Settings"
    torch_version: str  # empty if torch isn't installed
    matcher: "Matcher"  # the mode's expected failures
    supervised: bool  # `offcpu run` started this pytest, and writes its XML


CONTEXT = pytest.StashKey[Context]()
