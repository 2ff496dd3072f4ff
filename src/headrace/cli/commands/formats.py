"""Listing and describing the formats."""

from argparse import Namespace

from headrace.cli.declare import command, option
from headrace.cli.printing import print_description, print_json, print_listing


@command("format list")
def format_list(arguments: Namespace) -> None:
    """List the formats."""
    from headrace.api.reference import formats

    verbs = {"reader": "read", "writer": "write"}
    listed = [f | {"can": ", ".join(verb for side, verb in verbs.items() if f[side])} for f in formats()]
    print_listing(listed, ["name", "can", "extensions"], arguments.json)


@command("format info", option("name", metavar="NAME"))
def format_info(arguments: Namespace) -> None:
    """Describe a format and its options."""
    from headrace.api.reference import formats
    from headrace.formats import format_named

    name = format_named(arguments.name).name
    found = next(format for format in formats() if format["name"] == name)
    if arguments.json:
        print_json(found)
        return
    for verb, side in (("Reading", found["reader"]), ("Writing", found["writer"])):
        if side:
            print_description(side | {"usage": f"{verb} {name}"}, False)
            print()
