"""python -m benchmarks [device] [suites] [report] [lists]"""

import argparse
import importlib

GROUPS = ("device", "suites", "report", "lists")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; or all")
groups = parser.parse_args().groups or GROUPS
if unknown := set(groups) - set(GROUPS):
    parser.error(f"no such group: {', '.join(sorted(unknown))}")

print("| Work | Against | Ratio | Target |\n|---|---|---|---|")
for group in groups:
    for work, against, ratio, target in importlib.import_module(f"benchmarks.{group}").measure():
        missed = " (missed)" if ratio > target else ""
        print(f"| {work} | {against} | {ratio:.2f}× | {target:g}×{missed} |", flush=True)  # noqa: RUF001
