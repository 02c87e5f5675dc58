"""Sweeps over every operator in torch's OpInfo table. docs/conformance.md has the commands."""
