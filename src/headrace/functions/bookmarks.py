"""Naming an input inside an expression."""

import json
from typing import Any

import polars as pl

from headrace.frames import values as v
from headrace.frames.builder import Builder
from headrace.frames.lists import regrouped
from headrace.frames.values import Value
from headrace.functions._declare import op, rule
from headrace.plan import typed as x
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import Code, error
from headrace.plan.spatial import LONLAT, Bookmarked, Geometry, retyped
from headrace.plan.typed import Typed


@rule()
def bookmark(c: Checker, id: Typed, options: Typed | None = None, type: str | None = None) -> Typed:
    """An input, by bookmark id or location: a relation of rows, or a raster. `options` override the bookmark's keys.

    The id and the options may differ from row to row. Then `type` says what each holds, as `'coverage(floating)'` or
    `'relation(struct(...))'`. It may be left out where only the options of a bookmark vary.

    Examples:
        is_null(bookmark('sites', {location: 'other.csv'}))   => false : Bool
    """
    options = options or x.Pack({})
    given = {name: c.folded(value) for name, value in c.fields(options).items()}
    fixed = {name: value.value for name, value in given.items() if isinstance(value, x.Const)}
    if isinstance(id.type, Bookmarked) and len(id.type.handles) == 1:
        id = x.Const(id.type.handles[0], id.type)
    name, inherited = reference(c, id, "`id` of `bookmark`") if id.is_constant else (None, {})
    if name is not None and len(fixed) == len(given) and type is None:
        text = json.dumps({"id": name, "options": inherited | fixed}, default=str)
        return x.Const(text, Bookmarked([text]))
    if isinstance(id.type.base, t.Handle) and not given and name is None:
        return id
    from headrace.functions._handles import Catalogue

    catalogue = Catalogue.of(c)
    if type is not None:
        declared = c.env.library.type(type).base
        if not isinstance(declared, t.Handle):
            raise error(Code.TYPE, f"`type` of `bookmark` must be `coverage(...)` or `relation(...)`, not `{type}`")
        declared = t.Handle(declared.kind, retyped(declared.inner, lambda _: Geometry(LONLAT)))
    elif name is None:
        message = "a bookmark whose id differs from row to row needs a `type`"
        raise error(Code.NOT_CONSTANT, message, help="as in `bookmark(file, {}, type: 'coverage(floating)')`")
    else:
        declared = catalogue.type_of_template(c, name, inherited | fixed)
    parts = {
        "id": c.fit(id, t.TEXT, "`id` of `bookmark`") if name is None else x.literal(name),
        "options": x.Pack({key: x.literal(value) for key, value in inherited.items()} | given),
        "type": x.literal(catalogue.keep_type(c, declared, name)),
    }
    needed = [parts["id"], *(value for key, value in given.items() if key == "location")]
    held = t.Handle(declared.kind, t.unrestricted(declared.inner))
    return c.emit(_handle, held, x.Pack(parts), *needed)


@op()
def _handle(b: Builder, parts: Value, *needed: pl.Expr) -> pl.Expr:
    return v.pack(parts).struct.json_encode()


def reference(c: Checker, value: Typed, what: str) -> tuple[str, dict[str, Any]]:
    """The id or location and the options in a constant that is either text or a `bookmark(...)`."""
    text = c.constant(value, what, str)
    if not isinstance(value.type.base, t.Handle):
        return text, {}
    handle = json.loads(text)
    if "id" not in handle:
        raise error(Code.TYPE, f"{what} must be text or a `bookmark(...)`, not {value.type}")
    return handle["id"], {key: option for key, option in handle["options"].items() if option is not None}


def rows_of(c: Checker, relation: Typed) -> Typed:
    """The rows of a relation, as a list."""
    from headrace.functions._handles import Catalogue

    catalogue = Catalogue.of(c)
    relation, held = catalogue.resolved(c, relation, rows=True)
    if held.kind != "Relation":
        raise error(Code.TYPE, f"only a relation has rows to list, not {held}")
    return c.emit(_rows, t.ListOf(held.inner), relation, catalogue=catalogue)


@op(nulls="propagate")
def _rows(b: Builder, relation: pl.Expr, catalogue: Any) -> pl.Expr:
    context, dtype = b.context, v.dtype_of(b.call.type)

    def read(handles: pl.Series) -> pl.Series:
        distinct = handles.drop_nulls().unique(maintain_order=True)
        if distinct.is_empty():
            return pl.Series(dtype=dtype).clear(len(handles))
        tables = []
        for handle in distinct:
            with catalogue.blaming(handle, handles):
                tables.append(catalogue.rows(context, handle))
        lists = regrouped(pl.concat(tables), pl.Series([len(table) for table in tables]))
        return lists.gather(handles.cast(pl.Enum(distinct)).to_physical())

    return b.apply(read, [relation], dtype)
