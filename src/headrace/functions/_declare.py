"""The decorators that declare functions. `plan.declarations` says what a parameter's annotation means.

A docstring's `Examples:` are run by the tests, each as `expression => value : Type` or `expression => error CODE`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import polars as pl

from headrace.frames.builder import Builder
from headrace.functions import FUNCTIONS
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.declarations import Function, Parameter, parameters_of
from headrace.plan.typed import Const, Op, Typed, literal

Text = Annotated[pl.Expr, t.TEXT]
Integer = Annotated[pl.Expr, t.INTEGER]
Floating = Annotated[pl.Expr, t.FLOATING]
Bool = Annotated[pl.Expr, t.BOOL]

# The same for a rule, which is given checked expressions in place of columns.
TextArg = Annotated[Typed, t.TEXT]
IntegerArg = Annotated[Typed, t.INTEGER]
FloatingArg = Annotated[Typed, t.FLOATING]
BoolArg = Annotated[Typed, t.BOOL]

Declare = Callable[[Callable[..., Any]], Function]


def rule(*names: str, aggregate_arity: range = range(0)) -> Declare:
    """Declare a function by its type rule: `(checker, *arguments)` gives the call's typed expression.

    It takes the Python function's name, less a trailing `_`, unless `names` are given.
    """

    def declare(function: Callable[..., Typed]) -> Function:
        return register(function, names, function, lambda: parameters_of(function, skip=1), aggregate_arity)

    return declare


def builtin(
    returns: t.Type,
    *names: str,
    nulls: str = "propagate",
    inline: bool = False,
    vet: Mapping[str, Callable[[Any], object]] | None = None,
) -> Declare:
    """Declare a function of fixed types by its lowering: `([builder,] *columns and constants)` gives a column.

    The lowering must give null for a null argument, as most Polars operations do; else pass `nulls="skip"`.
    `vet` holds, by parameter, a function that raises for a bad value; it is called where the argument is constant.
    """

    def declare(function: Callable[..., pl.Expr]) -> Function:
        takes_builder = next(iter(function.__annotations__.values())) is Builder
        signature = partial(parameters_of, function, int(takes_builder))

        def lower(b: Builder, *columns: pl.Expr, given: Sequence[str], **constants: Any) -> pl.Expr:
            return function(*[b][:takes_builder], **dict(zip(given, columns, strict=True)), **constants)

        primitive = Op(function.__name__, lower, nulls, inline)

        def check(c: Checker, *arguments: Any) -> Typed:
            named = {parameter.name: value for parameter, value in zip(signature(), arguments, strict=True)}
            for name, refuse in (vet or {}).items():
                known = c.folded(named[name]) if isinstance(named[name], Typed) else literal(named[name])
                if isinstance(known, Const) and known.value is not None:
                    refuse(known.value)
            columns = {name: value for name, value in named.items() if isinstance(value, Typed)}
            constants = {name: value for name, value in named.items() if name not in columns}
            return c.emit(primitive, returns, *columns.values(), given=tuple(columns), **constants)

        return register(function, names, check, signature)

    return declare


def op(**traits: Any) -> Callable[[Callable[..., Any]], Op]:
    """Declare a primitive for rules to `emit`. The traits are those of `Op`."""
    return lambda lower: Op(lower.__name__.strip("_"), lower, **traits)


def register(
    declared: Callable[..., Any],
    names: Sequence[str],
    check: Callable[..., Typed],
    signature: Callable[[], Sequence[Parameter]],
    aggregate_arity: range = range(0),
) -> Function:
    category = declared.__module__.split(".")[2]
    functions = [
        Function(name, check, signature, declared.__doc__, category, aggregate_arity)
        for name in names or [declared.__name__.rstrip("_")]
    ]
    for function in functions:
        FUNCTIONS.add(function.name, function)
    return functions[0]
