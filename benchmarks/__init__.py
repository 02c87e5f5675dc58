"""Ratios, each measured side by side in one run. docs/performance.md has the figures."""

Row = tuple[str, str, float, float]  # the work, what it is held against, the ratio, its target
