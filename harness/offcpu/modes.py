"""The device modes."""

MODES = ("cpu", "meta", "fake", "cuda")
SIMULATED = ("meta", "fake")
