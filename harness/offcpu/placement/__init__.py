"""Automatic placement: test code plays a user who has a GPU, and the library gets no help."""

from offcpu.placement.marks import was_placed

__all__ = ["was_placed"]
