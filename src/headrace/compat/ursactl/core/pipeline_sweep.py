from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headrace.api.sweep_results import Sweep
from headrace.compat.ursactl.core.pipeline_run import Job, PipelineRun

if TYPE_CHECKING:
    import polars as pl

    from headrace.compat.ursactl.core.pipeline import Pipeline


class PipelineSweep(Job):
    def __init__(self, pipeline: "Pipeline", sweep: Sweep, fixed: Mapping[str, Any]) -> None:
        super().__init__(pipeline, sweep.folder.name, sweep.runs)
        self._sweep = sweep
        self.pipeline_runs = [PipelineRun(pipeline, run, fixed) for run in sweep.runs]

    def to_polars(self) -> "pl.DataFrame":
        """The triples of every run, after a column for each swept parameter."""
        return self._sweep.to_polars()

    def __repr__(self) -> str:
        return f"<PipelineSweep of {len(self.pipeline_runs):,} runs, {self.job_status}>"
