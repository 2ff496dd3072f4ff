"""Looking into waypoints, and looking after them."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.cli.declare import command, count, option
from headrace.cli.printing import print_json, table
from headrace.plan.render import printable

_FOLDER = option("folder", type=Path, metavar="WAYPOINT", help="the waypoint's folder")


@command(
    "waypoint list", option("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this folder")
)
def waypoint_list(arguments: Namespace) -> None:
    """List the waypoints beneath a folder."""
    from headrace.api.waypoints import waypoints_beneath
    from headrace.waypoints.folder import missing

    if not arguments.folder.is_dir():
        raise missing(arguments.folder)
    found = [waypoint.describe() for waypoint in waypoints_beneath(arguments.folder)]
    _print(found, ["path", "version", "records", "time"], arguments.json)


@command(
    "waypoint show",
    _FOLDER,
    option("--at", type=count, metavar="VERSION", help="show the records of an earlier version"),
    option("--limit", type=count, default=10, metavar="N", help="how many records to show (default: 10)"),
)
def waypoint_show(arguments: Namespace) -> None:
    """Show a waypoint's size, consumers and first records."""
    from headrace.api.waypoints import waypoint

    stored = waypoint(arguments.folder)
    about, records = stored.describe(), stored.to_polars(arguments.at, arguments.limit).drop("_key")
    if arguments.json:
        print_json(about | {"rows": records.to_dicts()})
        return
    facts = [
        ["version", f"{about['version']}, of {about['time']} (kept since version {about['oldest']})"],
        ["records", f"{about['records']:,}, and {about['keys'] - about['records']:,} deleted"],
        ["size", f"{about['bytes']:,} bytes"],
        *(["consumer", f"{name}, at version {version}"] for name, version in about["consumers"].items()),
    ]
    print(printable(table(facts)), end="\n\n")
    _print(records.to_dicts(), records.columns, False)


@command("waypoint history", _FOLDER)
def waypoint_history(arguments: Namespace) -> None:
    """List a waypoint's versions, with what each changed."""
    from headrace.api.waypoints import waypoint

    versions = waypoint(arguments.folder).history()
    _print(versions, list(versions[0]) if versions else [], arguments.json)


@command(
    "waypoint restore",
    _FOLDER,
    option("version", type=count, metavar="VERSION"),
    option("--dry-run", action="store_true", help="count the changes, but keep nothing"),
)
def waypoint_restore(arguments: Namespace) -> None:
    """Bring back an earlier version's records, as a new version."""
    from headrace.api.waypoints import waypoint
    from headrace.cli.running import load_summary

    made = waypoint(arguments.folder).restore(arguments.version, dry_run=arguments.dry_run)
    if arguments.json:
        print_json(made)
    else:
        print(load_summary(made | {"path": arguments.folder, "kept": not arguments.dry_run}), file=sys.stderr)


@command(
    "waypoint compact",
    option("folder", type=Path, metavar="DIR", help="a waypoint, or a folder of them"),
    option("--keep", type=count, metavar="N", help="drop all but the last N versions (default: keep all)"),
)
def waypoint_compact(arguments: Namespace) -> None:
    """Merge waypoints' files, and drop old versions."""
    from headrace.api.waypoints import waypoint, waypoints_beneath

    results = []
    for stored in waypoints_beneath(arguments.folder) or [waypoint(arguments.folder)]:
        before = stored.describe()["bytes"]
        stored.compact(arguments.keep)
        results.append(stored.describe() | {"bytes before": before})
    _print(results, ["path", "oldest", "version", "bytes before", "bytes"], arguments.json)


def _print(items: list[dict[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json(items)
    elif items:
        rows = [["" if item[name] is None else " ".join(str(item[name]).split()) for name in columns] for item in items]
        print(printable(table([columns, *rows])))
