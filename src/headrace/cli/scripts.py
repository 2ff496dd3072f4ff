"""Running a Python script from the command line."""

import sys
from argparse import Namespace

from headrace.api.scripts import run_script
from headrace.cli.declare import RUNNING

_APPLY_TO_A_SCRIPT = ("--output", "--cluster")


def run_script_command(arguments: Namespace) -> int:
    for flags, _ in RUNNING:
        flag = next(flag for flag in flags if flag.startswith("--"))
        value = getattr(arguments, flag[2:].replace("-", "_"), None)
        if flag not in _APPLY_TO_A_SCRIPT and value is not False and value not in (None, []):
            print(f"headrace: `{flag}` does not apply to a script; to pass it on, put it after `--`", file=sys.stderr)
            return 2
    try:
        given = {name: getattr(arguments, name) for name in ("seed", "output", "cluster")}
        run_script(arguments.target, arguments.script_arguments, **given)
    except SystemExit as stop:
        if isinstance(stop.code, int):
            return stop.code
        print(stop.code, file=sys.stderr)
        return 1
    return 0
