"""Moving a pipeline to the native language."""

import sys
from argparse import Namespace
from pathlib import Path

from headrace.cli.declare import LOADING, TARGET, command, option
from headrace.cli.printing import print_json


@command("convert", *TARGET, *LOADING, option("-o", "--output", type=Path, required=True, metavar="DIR"))
def convert(arguments: Namespace) -> None:
    """Write a Sifter or Registers pipeline as a native project."""
    from headrace.api.conversion import convert as converted
    from headrace.cli.running import pipeline_of

    files = converted(pipeline_of(arguments), arguments.output)
    if arguments.json:
        print_json({"files": files})
        return
    print(*files, sep="\n")
    print(f"next: headrace run main --project {arguments.output}", file=sys.stderr)
