"""Starting a project."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path

from headrace.cli.declare import command, option
from headrace.plan.diagnostics import Code, error, listing


@command(
    "init", option("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: the working folder")
)
def init(arguments: Namespace) -> None:
    """Start a project with a small pipeline that runs."""
    folder, starter = arguments.folder, sorted((Path(__file__).parents[1] / "starter").glob("*.*"))
    if taken := [file.name for file in starter if (folder / file.name).exists()]:
        raise error(
            Code.OUTPUT, f"`{folder}` already has {listing(taken)}", help="name a new folder: `headrace init DIR`"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file in starter:
        print(shutil.copyfile(file, folder / file.name))
    print(f"next: {'' if folder == Path() else f'cd {folder}, then '}headrace run main", file=sys.stderr)
