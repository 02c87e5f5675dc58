"""JUnit files in; cells, verdicts and the gate out. Never imports torch."""

from offcpu.matrix.build import load
from offcpu.matrix.model import FAILING, Cause, Cell, Column, Gate, Matrix, Row, StaleEntry

__all__ = ["FAILING", "Cause", "Cell", "Column", "Gate", "Matrix", "Row", "StaleEntry", "load"]
