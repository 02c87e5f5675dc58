"""`offcpu exec`: any script or module, on the fake device."""

import argparse
import importlib.util
import os
import runpy
import sys

from offcpu import device
from offcpu.errors import UsageError
from offcpu.sizes import parse_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "offcpu exec [options] (SCRIPT | -m MODULE) [ARGS]"
    parser.add_argument("--mode", choices=["fake", "meta"], default="fake", help="default: fake")
    parser.add_argument("--fake-gpus", type=int, default=1, metavar="N", help="how many GPUs")
    parser.add_argument("--fake-memory", metavar="SIZE", help="each GPU's memory, such as 8GiB")
    parser.add_argument("--fake-tf32", action="store_true", help="round as Ampere's TF32 does")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments")


def main(args: argparse.Namespace) -> int:
    words = [*(args.module or []), *args.script]
    if args.module is None and words[:1] == ["--"]:
        del words[0]
    if not words:
        raise UsageError("exec needs a script, or -m and a module")
    if args.module is None and not os.path.exists(words[0]):
        raise UsageError(f"there is no script {words[0]}")
    sys.path[0] = os.getcwd() if args.module else os.path.dirname(os.path.realpath(words[0]))
    if args.module and not importlib.util.find_spec(words[0].partition(".")[0]):
        raise UsageError(f"there is no module {words[0]}")
    memory = parse_size(args.fake_memory) if args.fake_memory else None
    device.install(args.mode, gpus=args.fake_gpus, memory=memory, tf32=args.fake_tf32)
    sys.argv = words
    if args.module is None:
        runpy.run_path(words[0], run_name="__main__")
    else:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    return 0
