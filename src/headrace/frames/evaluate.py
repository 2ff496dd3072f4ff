"""Evaluating an expression that reads no row, through the ordinary lowering."""

from typing import Any

import polars as pl

from headrace.frames.builder import Builder
from headrace.frames.context import Context, RowFault
from headrace.plan.typed import Const, Pack, Typed, conform


def evaluate(node: Typed, context: Context | None = None) -> Any:
    """The Python value of `node`."""
    if isinstance(node, Const):
        return node.value
    if isinstance(node, Pack):
        return {name: evaluate(part, context) for name, part in node.fields.items()}
    context = context or Context()
    b = Builder(context)
    name = b.name(b.expr(node))
    try:
        result = b.applied(pl.LazyFrame({"one": [1]})).select(name).collect(engine="in-memory")
    except Exception as stopped:
        failure = context.failure or stopped
        raise failure.located() if isinstance(failure, RowFault) else failure from None
    finally:
        context.close()
    return conform(result.to_series().to_list()[0], node.type)
