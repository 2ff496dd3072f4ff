"""Outputs that are not staged files: tables of databases, standard output, and objects in S3.

Their rows wait in scratch files, and are sent only once the whole run has succeeded.
"""

import contextlib
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from headrace.formats.tables import Writer, target_of
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan.masking import masked

STANDARD = "-"


class Outbox(contextlib.ExitStack):
    """The transactions that are open, and what to do once they are committed."""

    def __init__(self) -> None:
        super().__init__()
        self.connections: dict[str, Any] = {}
        self.last: list[Callable[[], object]] = []

    def connection(self, address: str, connect: Callable[[str], Any]) -> Any:
        if address not in self.connections:
            self.connections[address] = self.enter_context(connect(address))
        return self.connections[address]


class Delivery(NamedTuple):
    step: str
    location: str  # as it is shown, with no password
    format: str
    table: str | None = None
    path: Path | None = None  # the file that it changes, if any
    may_be_input: bool = True
    rows: int = 0
    send: Callable[[Outbox], object] = print

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("step", "location", "format", "table", "rows")}


def send_all(deliveries: Sequence[Delivery]) -> None:
    """No database commits until every one has taken its rows."""
    new = [delivery.path for delivery in deliveries if delivery.path and not delivery.path.exists()]
    try:
        with Outbox() as outbox:
            for delivery in deliveries:
                delivery.send(outbox)
            for connection in outbox.connections.values():
                connection.commit()
    except BaseException:
        for path in new:
            if path.exists() and not path.stat().st_size:
                path.unlink()
        raise
    for action in outbox.last:
        action()


def deliver(run: Services, writer: Writer, rows: Rows, location: str, format: str) -> None:
    """Arrange for rows to go to standard output or to a URL."""
    delivery = Delivery(run.step, masked(location, ()), format, getattr(writer, "table", None))
    if hasattr(writer, "deliver"):
        writer.deliver(run, rows, location, delivery)
        return
    held = run.scratch(Path(location).suffix)
    run.context.shared(target_of, dict[Path, Path])[held] = Path(Path(location).name)
    writer.write(run, rows, held)
    send = partial(_send_file, held, location)
    run.after_phase(lambda: run.on_commit(delivery._replace(rows=rows.tally.rows, send=send)))


def _send_file(path: Path, location: str, outbox: Outbox) -> None:
    if location == STANDARD:
        outbox.last.append(partial(_print, path))
    else:
        from headrace.formats.remote import upload

        outbox.last.append(partial(upload, path, location))


def _print(path: Path) -> None:
    if not hasattr(sys.stdout, "buffer"):  # as in a notebook
        sys.stdout.write(path.read_text(encoding="utf-8", errors="replace"))
        return
    sys.stdout.flush()
    with path.open("rb") as file, contextlib.suppress(BrokenPipeError):  # a reader such as `head` may stop early
        shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)
        sys.stdout.buffer.flush()
