"""Tools for developing offcpu; they are not installed with it."""
