from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from headrace.api.sweep_results import SweepRun
from headrace.compat.ursactl.core.dataset import Dataset
from headrace.compat.ursactl.core.exc import UrsaCtlError
from headrace.dialects.ursa.project import RUN_DATASET, Stored

if TYPE_CHECKING:
    from headrace.compat.ursactl.core.pipeline import Pipeline


class Job:
    """What a run and a sweep have in common. Entering one raises if it failed, and names the parameters."""

    def __init__(self, pipeline: "Pipeline", uuid: str, runs: Sequence[SweepRun]) -> None:
        self.pipeline, self.project, self.uuid = pipeline, pipeline.project, uuid
        self._errors = [
            item._replace(causes=(*item.causes, f"in the run {run.label}")) for run in runs for item in run.errors
        ]
        self.completed = not self._errors
        self.job_status = "completed" if self.completed else "failed"

    def refresh(self) -> None:
        """There is nothing to fetch."""

    def __enter__(self) -> Self:
        if self._errors:
            raise UrsaCtlError(self._errors)
        return self

    def __exit__(self, *_: object) -> None:
        """Datasets outlive the block."""


class PipelineRun(Job):
    def __init__(self, pipeline: "Pipeline", run: SweepRun, fixed: Mapping[str, Any]) -> None:
        folder, root = run.folder, pipeline.project.folder
        super().__init__(
            pipeline, (folder.relative_to(root) if folder.is_relative_to(root) else folder).as_posix(), [run]
        )
        self._run = run
        self.parameters = {**fixed, **run.parameters}
        self.provenance = run.run and run.run.record

    @cached_property
    def dataset(self) -> Dataset | None:
        stored = Stored(self.uuid, self._run.folder / RUN_DATASET, "application/n-triples", is_set=True)
        return Dataset(self.project, stored) if self._run.outputs else None

    def __repr__(self) -> str:
        return f"<PipelineRun {self.uuid} {self.job_status}>"
