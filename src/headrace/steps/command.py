"""Other programs as a source of rows, or as a step. They read and write NDJSON, and run without a shell."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import IO, Any, ClassVar

import polars as pl

from headrace.files import local_path
from headrace.formats.json import NdjsonWriter, object_lines
from headrace.formats.text import whole_lines
from headrace.frames.context import Context
from headrace.frames.rows import Rows, Tally
from headrace.frames.services import Services
from headrace.plan import types as t
from headrace.plan.check import StepChecker
from headrace.plan.declarations import Kind, Step
from headrace.plan.diagnostics import Code, HeadraceError, error
from headrace.steps import step
from headrace.steps._documents import open_rows


@step("command")
class Command(Step):
    """Start a chain with the open rows that a program prints, one JSON object on each line.

    A program that cannot start, or that ends with a status other than 0, fails the run. `check` does not start it.

    Parameters:
        command: The program and its arguments, as a list.
        folder: Its working folder. The default is the pipeline's.
        skip-invalid: Count and skip the lines that are not JSON objects. Otherwise one stops the run.
    """

    ports: ClassVar[tuple[str, ...]] = ()
    kind = Kind.WHOLE_INPUT

    def __init__(self, c: StepChecker, command: list[str], folder: str = ".", skip_invalid: bool = False) -> None:
        if not command or not all(isinstance(word, str) for word in command):
            raise error(Code.ARGUMENT, "`command` is a list of text: the program, then its arguments")
        self.folder = local_path(folder, c.env.settings.base).absolute()
        self.command, self.skip_invalid = [self._program(command[0]), *command[1:]], skip_invalid
        if os.name == "nt" and command[0].endswith(".py"):
            self.command.insert(0, sys.executable)
        self._name, self._span = command[0], c.span
        self.output = t.OPEN_ROW
        c.env.deferred.append(f"the rows that `{command[0]}` prints")

    def _program(self, name: str) -> str:
        found = str(self.folder / name) if os.path.dirname(name) else shutil.which(name)
        if found is None or not os.path.isfile(found):
            hint = f"write `./{name}` for the file in this folder" if (self.folder / name).is_file() else None
            raise error(Code.INPUT, f"there is no program `{name}`", help=hint)
        return found

    def describe(self) -> list[str]:
        return [f"runs {self._name}"]

    def lower(self, run: Services, *inputs: Rows) -> Rows:
        rows = self._rows(run, None)
        return rows if run.limit is None else rows._replace(frame=rows.frame.head(run.limit))

    def _rows(self, run: Services, lines: pl.LazyFrame | None) -> Rows:
        skipped = run.skipped("a line that is not a JSON object", rejected=True)
        key = run.step
        return open_rows(run, lambda: self._documents(run.context, key, lines, skipped))

    def _documents(self, context: Context, key: str, lines: pl.LazyFrame | None, skipped: Tally) -> Iterator[pl.Series]:
        stdin = subprocess.DEVNULL if lines is None else subprocess.PIPE
        try:
            process = subprocess.Popen(self.command, cwd=self.folder, stdin=stdin, stdout=subprocess.PIPE)
        except OSError as refusal:
            raise error(Code.USER_CODE, f"`{self._name}` cannot be started: {refusal.strerror}", self._span) from None
        context.shared(("command", key, process.pid), lambda: process, _stop)
        threading.Thread(target=_watch, args=(process, context), daemon=True).start()
        if process.stdin and lines is not None:
            threading.Thread(target=_feed, args=(lines, process.stdin, context), daemon=True).start()
        assert process.stdout
        line = 1
        for block in whole_lines(process.stdout, f"the output of {self._name}"):
            yield from self._objects(block, line, skipped)
            line += block.count(b"\n")
        if status := process.wait():
            raise error(Code.USER_CODE, f"`{self._name}` ended with status {status}", self._span)

    def _objects(self, block: bytes, line: int, skipped: Tally) -> Iterable[pl.Series]:
        while block:
            try:
                yield object_lines(block, f"the output of {self._name}", line)
                return
            except HeadraceError as fault:
                if not self.skip_invalid or fault.diagnostics[0].code is Code.LIMIT:
                    raise
            if (middle := max(block.rfind(b"\n", 0, len(block) // 2), block.find(b"\n", 0, -1))) < 0:
                skipped.add(1)
                return
            yield from self._objects(block[: middle + 1], line, skipped)
            block, line = block[middle + 1 :], line + block.count(b"\n", 0, middle + 1)


@step("pipe")
class Pipe(Command):
    """Pass the rows through one run of a program, as NDJSON. It may print any number of rows, which are open.

    Parameters:
        command: The program and its arguments, as a list.
        folder: Its working folder. The default is the pipeline's.
        skip-invalid: Count and skip the lines that are not JSON objects. Otherwise one stops the run.
        options: The options of the `ndjson` format, for the rows that the program reads.
    """

    ports = ("in",)
    waits_for = ("in",)

    def __init__(
        self,
        c: StepChecker,
        command: list[str],
        folder: str = ".",
        skip_invalid: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        from headrace.formats import options_for

        super().__init__(c, command, folder, skip_invalid)
        self.writer = NdjsonWriter(c.inputs[0], **options_for(NdjsonWriter, options or {}, "the ndjson writer"))

    def lower(self, run: Services, *inputs: Rows) -> Rows:
        return self._rows(run, self.writer.lines(run, inputs[0]))


def _feed(lines: pl.LazyFrame, pipe: IO[bytes], context: Context) -> None:
    try:
        with contextlib.suppress(OSError), pipe:  # a program may stop reading; its status says whether all is well
            for batch in lines.collect_batches(chunk_size=20_000):
                pipe.write("".join(batch.to_series() + "\n").encode())
    except BaseException as failure:
        context.fail(failure)


def _watch(process: "subprocess.Popen[bytes]", context: Context) -> None:
    """End the program if the run fails or is interrupted, since the reader may be waiting for it."""
    while context.failure is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
            return
    process.kill()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    if process.stdout:
        process.stdout.close()
