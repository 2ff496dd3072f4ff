import posixpath
from pathlib import Path, PureWindowsPath
from typing import Any

from headrace.formats import format_named, format_of, options_for
from headrace.formats.tables import Writer
from headrace.frames.rows import Rows
from headrace.frames.services import Services
from headrace.plan.check import StepChecker
from headrace.plan.checker import AlreadyReported
from headrace.plan.declarations import Step
from headrace.plan.diagnostics import Code, error
from headrace.steps import step


@step("save")
class Save(Step):
    """Write the rows to a file in the output folder. A chain that ends without one is saved under its last step's name.

    Parameters:
        name: The file's name; the step's name by default. An extension picks the format, and is added if missing.
        format: The format. The default is `--format`, or else `csv`.
        options: The format's options, as a struct.

    Examples:
        input(value: {a: 1, b: 2}) -> save('pair', options: {separator: ';'})
        => a;b | 1;2
    """

    takes_changes = True  # from a change read, it saves only the records that changed

    def __init__(
        self, c: StepChecker, name: str | None = None, format: str | None = None, options: dict[str, Any] | None = None
    ) -> None:
        name = posixpath.normpath((c.local_name if name is None else name).replace("\\", "/"))
        if PureWindowsPath(name).anchor or name.partition("/")[0] in (".", "..", ".headrace") or "\0" in name:
            raise error(
                Code.OUTPUT,
                f"`{name}` is not a name inside the output folder",
                help="choose the folder with `--output`",
            )
        implied = format_of(name)
        chosen = format_named(format) if format else implied or format_named(c.env.settings.default_format or "csv")
        if chosen.writer is None:
            raise error(Code.OUTPUT, f"the format `{chosen.name}` can be read but not written")
        self.file = name if implied is chosen else name + chosen.extensions[0]
        self.name = self.file.rpartition(".")[0]
        self.format = chosen.name
        c.claim(self.file.casefold(), f"`{self.file}`")
        if c.inputs[0].broken:
            raise AlreadyReported
        self.writer: Writer = chosen.writer(
            c.inputs[0], **options_for(chosen.writer, options or {}, f"the {chosen.name} writer")
        )

    def describe(self) -> list[str]:
        return [f"writes {self.file}"]

    def lower(self, run: Services, rows: Rows) -> None:
        target = Path(self.file)
        columns = {name: str(type) for name, type in self.writer.columns().items()}
        self.writer.write(run, rows, run.stage(target))
        run.writing(
            self.name, target, self.format, rows.tally, {"columns": columns, "options": self.writer.reading_options()}
        )
