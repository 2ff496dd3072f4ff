"""A call of a user's function as a typed expression, and its lowering."""

from functools import partial

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import Code, error
from headrace.usercode.jobs import Job
from headrace.usercode.routines import Routine
from headrace.usercode.runner import Runner


def call(c: Checker, routine: Routine, arguments: list[x.Typed], returns: t.Type | None, needed: list[int]) -> x.Typed:
    """The function's result for these arguments. It is null, with no call made, where one of those `needed` is."""
    needed = [n for n in needed if arguments[n].type.is_nullable]
    types = tuple(value.type.base if n in needed else value.type for n, value in enumerate(arguments))
    if returns is None:
        hint = "annotate its result, as in `-> float`, or give its section a `return-type`"
        raise error(Code.TYPE, f"the type that `{routine.label}` returns is not declared", help=hint)
    reason = routine.survey.reason
    job = Job(routine, types, returns, stateful=reason is not None)
    where = f"in one process, because it {reason}" if reason else "on every core"
    c.notes.append(f"`{routine.label}` runs as written, {where}")
    return c.emit(AS_WRITTEN, returns.or_null(bool(needed)), *arguments, job=job, needed=tuple(needed))


def runner_for(b: Builder, job: Job) -> Runner:
    routine = b.context.shared(job.routine, job.routine.unused) if job.stateful else job.routine
    return b.context.shared(job, lambda: Runner(job._replace(routine=routine), b.context))


def _as_written(b: Builder, *arguments: v.Value, job: Job, needed: tuple[int, ...]) -> v.Value:
    wanted = pl.all_horizontal(pl.lit(True), *[v.is_present(arguments[n]) for n in needed])
    run = partial(runner_for(b, job).patched, None)
    columns = [wanted, *map(v.pack, arguments)]
    return v.unpack(b.apply(run, columns, v.dtype_of(job.returns), once=True, in_order=job.stateful), b.call.type)


AS_WRITTEN = x.Op("python", _as_written, nulls="see", volatile=True, splits=lambda job, **_: not job.stateful)
