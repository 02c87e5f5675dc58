"""`offcpu devices`: this machine's devices, and the modes that it can run."""

import argparse
import dataclasses
import json
from typing import Any

from offcpu.probe import Machine, describe_machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def main(args: argparse.Namespace) -> int:
    machine = describe_machine()
    print(json.dumps(_as_json(machine), indent=2) if args.json else _as_text(machine))
    return 0


def _as_json(machine: Machine) -> dict[str, Any]:
    modes = {
        mode: {"available": True} if reason is None else {"available": False, "reason": reason}
        for mode, reason in machine.modes.items()
    }
    return {"format": 1, **dataclasses.asdict(machine), "modes": modes}


def _as_text(machine: Machine) -> str:
    devices = [
        (
            d.kind,
            d.backend,
            str(d.index),
            f"{d.memory / 2**30:.1f} GiB" if d.memory else "-",
            d.name,
        )
        for d in machine.devices
    ]
    modes = [
        (mode, "yes" if reason is None else f"no: {reason}")
        for mode, reason in machine.modes.items()
    ]
    blocks = [
        f"torch {machine.torch}" if machine.torch else "",
        _columns([("KIND", "BACKEND", "INDEX", "MEMORY", "NAME"), *devices]),
        _columns([("MODE", "CAN RUN"), *modes]),
        *(f"warning: {warning}" for warning in machine.warnings),
    ]
    return "\n\n".join(filter(None, blocks))


def _columns(rows: list[tuple[str, ...]]) -> str:
    """Aligned and never wrapped, so that a reason stays one line to search for or paste."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
