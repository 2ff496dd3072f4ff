"""Running a plan on a Dask cluster. Dask schedules, retries and shuffles; each task lowers its own steps.

| Module | Job |
|---|---|
| `ways` | How each step is split, and what each stream must carry. It needs no Dask, so `explain` reads it |
| `planner` | Cuts the plan into `stages`, running some to learn the sizes that decide the rest |
| `dispatch`, `shuffle` | A Dask graph for some stages, and waiting for it |
| `tasks`, `exports`, `shapes` | What a worker does: take rows in, run the steps, and hand rows on |
| `job`, `preflight`, `connect` | Sending the plan; checking the workers; starting or joining a cluster |
| `executor` | A sweep's runs, or files to ingest, as plain tasks |
| `execution` | One run: the same staging, commit and record as in process |
"""
