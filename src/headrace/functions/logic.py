"""Conditions, nulls and checks."""

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.values import Value
from headrace.functions._declare import Bool, BoolArg, TextArg, builtin, op, rule
from headrace.plan import syntax as s
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import AlreadyReported, Checker, Lazy
from headrace.plan.diagnostics import Code, error, warning
from headrace.plan.printer import show
from headrace.plan.typed import Typed

_MAX_WARNINGS = 100  # different messages from one call of `warning`


def choose(c: Checker, condition: Typed, then: Typed, otherwise: Typed) -> Typed:
    """A conditional over checked branches, in their common type."""
    common = t.common_type(then.type, otherwise.type)
    return c.emit(_choose, common, condition, x.convert(then, common), x.convert(otherwise, common))


@op(nulls="see", lazy=True)
def _choose(b: Builder, condition: Typed, then: Typed, otherwise: Typed) -> Value:
    taken = b.column(b.expr(condition))
    with b.only_where(taken):
        first = b.lower(then)
    with b.only_where(~taken.fill_null(False)):
        second = b.lower(otherwise)
    result = v.choose(taken, first, second)
    return b.keep(result) if b.call.depth > 8 else result


@rule("if", "if_then_else")
def if_(c: Checker, condition: BoolArg, then: Lazy, else_: Lazy | None = None) -> Typed:
    """`then` where the condition is true, and `else` where it is false or null.

    A branch may be written `() -> expression`. Either way it cannot fail on rows that do not take it.
    With a constant condition only the chosen branch is checked, and gives the type.

    Examples:
        if(1 > 2, 'high', 'low')                     => low : Text
        if(false, 1)                                 => null : Nullable(Integer)
        if(true, () -> 1, () -> nonsense)            => 1 : Integer
        map(range(0, 200), n -> if(n > 0, 1, 0.5))   => [0.5, 1.0, ... : List(Floating)
    """
    test = c.folded(condition)
    if isinstance(test, x.Const):
        if test.value or else_:
            return (then if test.value or not else_ else else_).branch()
        return x.null(t.NOTHING if isinstance(then.syntax, s.Lambda) else then.branch().type)
    branches = []
    for branch in filter(None, (then, else_)):
        try:
            branches.append(branch.branch())
        except AlreadyReported:
            branches.append(x.BROKEN)
    if any(branch.type.broken for branch in branches):
        return x.BROKEN
    return choose(c, test, branches[0], branches[1] if else_ else x.null())


@rule()
def if_null(c: Checker, test: Typed, else_: Lazy) -> Typed:
    """`test` unless it is null, and then `else`.

    Examples:
        if_null(null_of('integer'), 0)           => 0 : Integer
        if_null(float('2'), 0)                   => 2.0 : Floating
        if_null(null_of('struct(a: text)'), {a: 'none'})   => {a=none} : {a=>Text}
    """
    test = c.bind(test)
    return choose(c, c.emit(PRESENT, t.BOOL, test), x.assume_present(test), else_.branch())


PRESENT = x.Op("is_not_null", lambda b, value: v.is_present(value), nulls="see", inline=True)


@rule()
def is_not_null(c: Checker, value: Typed) -> Typed:
    """Whether the value is not null. Empty text and NaN are values.

    Examples:
        is_not_null('')   => true : Bool
    """
    return c.emit(PRESENT, t.BOOL, value)


@rule()
def is_null(c: Checker, value: Typed) -> Typed:
    """Whether the value is null. A struct of nulls is not a null struct.

    Examples:
        is_null(int(''))                    => true : Bool
        is_null({a: null_of('integer')})    => false : Bool
    """
    return c.call("not", c.emit(PRESENT, t.BOOL, value))


@builtin(t.BOOL, inline=True)
def not_(value: Bool) -> pl.Expr:
    """The opposite of a condition. Null stays null.

    Examples:
        not(1 = 2)                 => true : Bool
        not(null_of('boolean'))    => null : Nullable(Bool)
    """
    return ~value


@rule()
def switch(c: Checker, value: Typed, default: Lazy, cases: Lazy) -> Typed:
    """The `return` of the first case whose `in` list holds the value, or else `default`.

    Examples:
        switch('b', 0, [{in: ['a'], return: 1}, {in: ['b', 'c'], return: 2}])   => 2 : Integer
        switch(int(''), 'none', [{in: [1], return: 'one'}])                     => none : Text
    """
    value = c.bind(value)
    if isinstance(cases.syntax, s.Call) and cases.syntax.name == "[]":
        listed = [Lazy(c, item.value, cases.scope).branch() for item in cases.syntax.arguments]
    else:
        table = cases.value()
        listed = [x.Const(case, c.item_type(table, "`cases`")) for case in c.constant(table, "`cases`", list)]
    result = default.branch()
    for case in reversed(listed):
        if not {"in", "return"} <= c.field_types(case).keys():
            raise error(Code.TYPE, "each case needs `in` and `return`, as in `{in: ['a', 'b'], return: 1}`", cases.span)
        result = choose(c, c.call("list_contains", x.field(case, "in"), value), x.field(case, "return"), result)
    return result


@rule()
def null_of(c: Checker, type: str) -> Typed:
    """A null of the given type.

    Examples:
        null_of('list(text)')   => null : Nullable(List(Text))
        null_of('txet')         => error E0203
    """
    return x.null(t.unrestricted(c.env.library.type(type)))


@rule()
def const(c: Checker, value: Typed) -> Typed:
    """The value of a constant expression, worked out before any row is read.

    Examples:
        const(2 * 3)   => 6 : Integer
    """
    return x.Const(c.constant(value, "the argument of `const`"), value.type)


@rule()
def expression_text(c: Checker, expression: Lazy) -> Typed:
    """The text of an expression, with parameters expanded. It is not evaluated.

    Examples:
        expression_text(depth*2)   => depth * 2 : Text
    """
    return x.literal(show(expression.syntax))


@rule()
def call(c: Checker, function: str, arguments: Typed) -> Typed:
    """Call the function of that name, with a struct's fields as its arguments in order.

    Examples:
        call('pow', {base: 2, power: 3})   => 8.0 : Floating
    """
    found = c.env.function(function)
    if found is None:
        raise error(Code.UNKNOWN_FUNCTION, f"there is no function `{function}`")
    given = c.fields(arguments)
    if given.keys() <= {parameter.name for parameter in found.parameters}:
        return c.call(found, **given)
    return c.call(found, *given.values())


@rule()
def assert_not_null(c: Checker, value: Typed, message: str = "this value must not be null") -> Typed:
    """The value, which is no longer nullable. A null stops the run.

    Examples:
        assert_not_null(int('7'))   => 7 : Integer
        assert_not_null(int(''))    => error E0402
    """
    return c.emit(_required, value.type.base, value, message=message) if value.type.is_nullable else value


@op(nulls="see")
def _required(b: Builder, value: Value, message: str) -> Value:
    packed = b.guard(v.pack(value), v.dtype_of(b.call.type), ~v.is_present(value), lambda: message)
    return v.unpack(packed, b.call.type)


@rule()
def assert_present(c: Checker, value: Typed, message: str) -> Typed:
    """The value, or a mistake with this message if `get_attr` found no such attribute.

    Examples:
        assert_present(get_attr({a: 1}, 'a'), 'a is needed')   => 1 : Integer
        assert_present(get_attr({a: 1}, 'b'), 'b is needed')   => error E0201
    """
    if value.type.base == t.NOTHING:
        raise error(Code.UNKNOWN_ATTRIBUTE, message)
    return value


@rule("warning")
def warn(c: Checker, condition: BoolArg, message: TextArg) -> Typed:
    """Print the message, once, if the condition is true on any row. The run goes on. Gives the condition.

    Examples:
        warning(1 > 2, 'never shown')   => false : Bool
    """
    return c.emit(_warn, t.BOOL, condition, message)


@op(nulls="see", volatile=True, splits=True)
def _warn(b: Builder, condition: pl.Expr, message: pl.Expr) -> pl.Expr:
    span, context = b.call.span, b.context
    said: set[str] = set()

    def announce(flags: pl.Series, messages: pl.Series) -> pl.Series:
        for text in messages.filter(flags).drop_nulls().unique(maintain_order=True).head(_MAX_WARNINGS):
            if text not in said and len(said) < _MAX_WARNINGS:
                said.add(text)
                context.warn(warning(Code.DATA, text, span))
        return flags.fill_null(False)

    return b.apply(announce, [condition, message], pl.Boolean, once=True)


@rule()
def is_exposed(c: Checker, exposure: Typed, hazard: Typed, resource: Typed | None = None) -> Typed:
    """1 where the hazard is not null, else 0. A hazard of zero counts as exposed.

    Examples:
        is_exposed({id: 1}, 0.0)                   => 1 : Integer
        is_exposed({id: 1}, null_of('floating'))   => 0 : Integer
    """
    return c.call("int", c.emit(PRESENT, t.BOOL, hazard))
