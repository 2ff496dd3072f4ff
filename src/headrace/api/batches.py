"""A batch of a sweep's runs: one call of `run_batch`, in this process or in any other that sees the same files."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.api.pipelines import Checked, Pipeline
from headrace.engine.options import Progress, RunOptions
from headrace.engine.record import Run, checksum, latest_record
from headrace.plan.diagnostics import Code, Diagnostic, HeadraceError, Outdated
from headrace.plan.masking import masked
from headrace.sweeps.design import Point, digest, label
from headrace.sweeps.reuse import Basis, why_redo
from headrace.sweeps.watching import Watch
from headrace.version import VERSION

if TYPE_CHECKING:
    from headrace.engine.batches import Task


class Batch(NamedTuple):
    pipeline: Pipeline  # with the parameters that are not swept
    points: Sequence[Point]
    options: RunOptions  # `output` is the sweep's folder, and `seed` is set
    fresh: bool  # reuse no run
    home: Path  # the working folder, which relative paths start from


class Outcome(NamedTuple):
    """What became of one run."""

    point: Point
    status: str  # `succeeded`, `dry run` or `failed`; in a sweep that was stopped, `pending`
    record: dict[str, Any] | None = None
    reused: bool = False
    reason: str | None = None  # why it was redone
    errors: Sequence[Diagnostic] = ()
    warnings: Sequence[Diagnostic] = ()


class Listener(NamedTuple):
    """Hears of a batch as it goes. Only a batch that runs in the caller's process has one."""

    outcome: Callable[[Outcome], None] = lambda outcome: None
    note: Callable[[str], None] = lambda text: None
    progress: Callable[[Progress], None] | None = None


def run_batch(batch: Batch, listener: Listener | None = None) -> list[Outcome]:
    """Check the runs, reuse those that can be, and run the rest together. Gives an outcome for each point."""
    if Path.cwd() != batch.home:
        os.chdir(batch.home)
    with Watch().watching() as watch:
        return _Runner(batch, listener or Listener(), watch).run()


class _Runner:
    def __init__(self, batch: Batch, listener: Listener, watch: Watch) -> None:
        self.batch, self.listener, self.watch = batch, listener, watch
        self.outcomes: dict[str, Outcome] = {}
        self.checksums: dict[Path, str] = {}  # for the engine, by the paths that it uses
        self.inputs: dict[str, Path] = {}  # those paths, by their absolute form
        self.foreseen: set[str] = set()  # files that some run's check required
        self.met: set[str] = set()  # files that were first required while running
        self.frames = frame_checksums(batch.pipeline)

    def run(self) -> list[Outcome]:
        waiting = []
        for point in self.batch.points:
            try:
                waiting += self._prepare(point)
            except HeadraceError as mistake:
                self._report(Outcome(point, "failed", errors=mistake.diagnostics))
        if waiting:
            self._execute([outcome for outcome, _ in waiting], [task for _, task in waiting])
        return [self.outcomes[point.folder] for point in self.batch.points]

    def _execute(self, pending: Sequence[Outcome], tasks: "Sequence[Task]") -> None:
        from headrace.engine.batches import execute_together

        options = self.batch.options._replace(on_progress=self.listener.progress)
        results = execute_together(tasks, options, self.checksums, self.listener.note)
        for result, outcome in zip(results, pending, strict=True):
            if isinstance(result, Run):
                self._report(outcome._replace(status=result.status, record=result.record))
            elif isinstance(result, Outdated):
                self._run_alone(outcome.point)
            else:
                errors = result.diagnostics if isinstance(result, HeadraceError) else _internal(result)
                self._report(outcome._replace(status="failed", errors=masked(errors, options.secrets)))

    def _run_alone(self, point: Point) -> None:
        """For a run that must be checked again on the way. It shares nothing, and is never reused."""
        options, warnings = self.batch.options, list[Diagnostic]()
        try:
            run = self.batch.pipeline.run(
                point.values,
                output=self._folder(point),
                seed=point.seed(options.seed or 0),
                **{name: getattr(options, name) for name in ("limit", "dry_run", "max_rejected", "allow_deletions")},
                on_warning=warnings.append,
            )
        except HeadraceError as mistake:
            self._report(Outcome(point, "failed", errors=mistake.diagnostics, warnings=warnings))
        else:
            self._report(Outcome(point, run.status, run.record, warnings=warnings))

    def _folder(self, point: Point) -> Path:
        return self.batch.options.output / ("" if self.batch.options.dry_run else point.folder)

    def _report(self, outcome: Outcome) -> None:
        self.outcomes[outcome.point.folder] = outcome
        self.listener.outcome(outcome)

    def _prepare(self, point: Point) -> "list[tuple[Outcome, Task]]":
        """The task for a point, unless its last run stands."""
        options = self.batch.options
        checked = self.batch.pipeline.checked(point.values)
        if checked.program.has_next or checked.afterwards:
            self._run_alone(point)
            return []
        from headrace.engine.batches import Task
        from headrace.engine.sharing import Variant

        variant = Variant.of(checked.plan, point.seed(options.seed or 0))
        basis = masked(self._basis(checked, variant.seed, digest(variant.keys)), checked.program.secrets)
        folder = self._folder(point)
        record = None if options.dry_run else latest_record(folder)
        reason = record and (
            "a fresh run was asked for" if self.batch.fresh else why_redo(record, folder, basis, self._checksum)
        )
        if record and not reason:
            self._report(Outcome(point, "succeeded", record, reused=True))
            return []
        warnings = list(checked.plan.warnings)
        own = options._replace(
            output=folder,
            parameters=checked.parameters,
            seed=variant.seed,
            secrets=checked.program.secrets,
            on_warning=lambda diagnostic: warnings.append(masked(diagnostic, checked.program.secrets)),
            on_progress=self.listener.progress,
        )
        pending = Outcome(point, "pending", reason=reason or None, warnings=warnings)
        return [(pending, Task(variant, own, partial(self._notes, basis)))]

    def _basis(self, checked: Checked, seed: int, plan: str) -> Basis:
        import polars as pl

        from headrace.engine.sharing import input_files

        inputs = {os.path.abspath(path): path for path in input_files(checked.plan)}
        self.inputs |= inputs
        # The engine takes the inputs' checksums while it reads them.
        files = {name: self._checksum(name) for name in sorted(self.watch.take() - inputs.keys())} | dict.fromkeys(
            inputs
        )
        self.foreseen |= files.keys()
        options, pipeline = self.batch.options, self.batch.pipeline
        return Basis(
            plan,
            {name: label(value) for name, value in pipeline.request.parameters.items()} | checked.parameters,
            seed,
            {"limit": options.limit, "max-rejected": options.max_rejected, "translate": pipeline.settings.translate},
            {"Headrace": VERSION, "Polars": pl.__version__},
            files,
            self.frames,
            [f"the function `{name}`" for name in pipeline.settings.functions],
        )

    def _notes(self, basis: Basis, record: Mapping[str, Any]) -> dict[str, Any]:
        """The basis, with what only running could show."""
        self.met |= self.watch.take()
        # Work that was shared may have opened a file for another run's parameters.
        others = self.foreseen - self.met - basis.files.keys()
        inputs = [item for item in record["inputs"] if not any(file["path"] in others for file in item["files"])]
        read = {file["path"] for item in inputs for file in item["files"]}
        files = {name: self._checksum(name) for name in sorted({*read, *basis.files, *self.met, *self.watch.code()})}
        unfiled = [item["name"] for item in record["inputs"] if not item["files"] and item["name"] not in self.frames]
        unverifiable = [*basis.unverifiable, *(f"the input `{name}`" for name in unfiled)]
        unverifiable += [f"the waypoint `{load['path']}`" for load in record["waypoints"]]
        return {"inputs": inputs, "basis": basis._replace(files=files, unverifiable=unverifiable)._asdict()}

    def _checksum(self, name: str) -> str | None:
        """A file's checksum as the batch first found it, or None if it cannot be read."""
        path = self.inputs.get(name) or Path(name)
        if path not in self.checksums and os.path.exists(path):
            with contextlib.suppress(OSError):
                self.checksums[path] = checksum(path)
        return self.checksums.get(path)


def _internal(failure: Exception) -> list[Diagnostic]:
    if os.environ.get("HEADRACE_DEBUG"):
        raise failure
    return [Diagnostic(Code.INTERNAL, f"{type(failure).__name__}: {failure}")]


def frame_checksums(pipeline: Pipeline) -> dict[str, str]:
    """A checksum of each input that was passed from Python and is all in memory."""
    found = {}
    for name, data in pipeline.settings.inputs.items():
        import polars as pl
        import xxhash

        if isinstance(data, pl.DataFrame | dict | list) or hasattr(data, "shape"):  # a stream can be read only once
            try:
                frame = pl.DataFrame(data, infer_schema_length=None)
                hashes = frame.hash_rows().to_frame().write_ipc(None)
            except (TypeError, ValueError, pl.exceptions.PolarsError):
                continue
            found[name] = digest(frame.schema, xxhash.xxh3_128_hexdigest(hashes.getbuffer()))
    return found
