"""A call of a user's function as a typed expression, and its lowering."""

import os
from functools import partial

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import Code, error
from headrace.plan.spatial import Geometry, retyped, systems_in
from headrace.usercode.jobs import Job
from headrace.usercode.routines import Routine
from headrace.usercode.runner import Runner
from headrace.usercode.translate import Decline, Translation, translate
from headrace.usercode.translate.lowering import lower


def call(c: Checker, routine: Routine, arguments: list[x.Typed], returns: t.Type | None, needed: list[int]) -> x.Typed:
    """The function's result for these arguments. It is null, with no call made, where one of those `needed` is."""
    skips = tuple(n for n in needed if arguments[n].type.is_nullable)
    given = [
        c.folded(value) if n not in skips else x.Var("given", value.type.base) for n, value in enumerate(arguments)
    ]
    returns = returns and _placed(returns, given)
    translation, why = None, "translation is turned off"
    if c.env.settings.translate or returns is None:
        try:
            translation = translate(c, routine, given, returns)
        except Decline as declined:
            why = f"it {declined}" + (
                f" ({os.path.basename(declined.file)}, line {declined.line})" if declined.file else ""
            )
    returns = returns or (translation.returns if translation else None)
    if returns is None:
        hint = "annotate its result, as in `-> float`, or give its section a `return-type`"
        message = f"the type that `{routine.label}` returns is not declared"
        raise error(Code.TYPE, message, causes=[f"it cannot be worked out, because {why}"], help=hint)
    job = Job(routine, tuple(value.type for value in given), returns, stateful=routine.survey.reason is not None)
    type = returns.or_null(bool(skips))
    if translation and c.env.settings.translate:
        c.notes.append(f"`{routine.label}` runs at column speed")
        return c.emit(TRANSLATED, type, *arguments, job=job, skips=skips, translation=translation)
    where = "in one process" if job.stateful or routine.survey.local else "on every core"
    c.notes.append(f"`{routine.label}` runs row by row, {where}, because {why}")
    return c.emit(AS_WRITTEN, type, *arguments, job=job, skips=skips)


def _placed(returns: t.Type, arguments: list[x.Typed]) -> t.Type:
    """A geometry that is returned with no CRS declared is in that of the first one given."""
    systems = [crs for value in arguments for crs in systems_in(value.type)]
    return retyped(returns, lambda shape: shape if shape.crs or not systems else Geometry(systems[0]))


def _runner(b: Builder, job: Job) -> Runner:
    routine = b.context.shared(job.routine, job.routine.unused) if job.stateful else job.routine
    return b.context.shared(job, lambda: Runner(job._replace(routine=routine), b.context))


def _wanted(arguments: tuple[v.Value, ...], skips: tuple[int, ...]) -> pl.Expr:
    return pl.all_horizontal([v.is_present(arguments[n]) for n in skips]) if skips else pl.lit(True)


def _as_written(b: Builder, *arguments: v.Value, job: Job, skips: tuple[int, ...]) -> v.Value:
    run = partial(_runner(b, job).patched, None)
    columns = [_wanted(arguments, skips), *map(v.pack, arguments)]
    return v.unpack(b.apply(run, columns, v.dtype_of(job.returns), once=True, in_order=job.stateful), b.call.type)


def _translated(b: Builder, *arguments: v.Value, job: Job, skips: tuple[int, ...], translation: Translation) -> v.Value:
    wanted = b.column(_wanted(arguments, skips))
    with b.only_where(wanted):
        result, doubt = lower(b, arguments, translation.steps)
    if translation.doubts:
        columns = [v.pack(result), v.pack(doubt) & wanted, *map(v.pack, arguments)]
        result = v.unpack(b.apply(_runner(b, job).patched, columns, v.dtype_of(job.returns)), job.returns)
    return v.only_if(wanted, result) if skips else result


AS_WRITTEN = x.Op("python", _as_written, nulls="see", volatile=True, splits=lambda job, **_: not job.stateful)
TRANSLATED = x.Op("translated python", _translated, nulls="see")
