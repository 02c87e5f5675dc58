"""Expected-failure lists: their syntax, matching them against tests, and updating them."""

from offcpu.xfails.syntax import format_entry

__all__ = ["format_entry"]
