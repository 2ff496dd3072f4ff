"""Whether a value may be passed where a type is declared."""

from headrace.plan import types as t
from headrace.plan.spatial import Geometry
from headrace.plan.typed import Typed, convert, field


def fitted_type(actual: t.Type, declared: t.Type) -> t.Type | None:
    """The type that a value of `actual` has once it is passed as `declared`, or None if it does not fit.

    Integers widen, a struct may have extra fields, and nullability is kept: null skips a call, and is no mistake.
    """
    have, want = actual.base, t.unrestricted(declared).base
    fitted: t.Type | None
    if want == t.ANYTHING or (want == Geometry() and isinstance(have, Geometry)):
        fitted = have
    elif isinstance(have, t.ListOf) and isinstance(want, t.ListOf):
        item = fitted_type(have.item, want.item)
        fitted = item and t.ListOf(item)
    elif isinstance(have, t.Struct) and isinstance(want, t.Struct):
        fitted = _fitted_struct(have, want)
    else:
        fitted = want if t.related_type(have, want) == want else None
    return fitted and fitted.or_null(actual.is_nullable)


def _fitted_struct(have: t.Struct, want: t.Struct) -> t.Struct | None:
    fields = dict(have.fields)
    for name, declared in want.fields.items():
        fitted = fitted_type(fields[name], declared) if name in fields else declared if declared.is_nullable else None
        if fitted is None:
            return None
        fields[name] = fitted
    return t.Struct(fields)


def fit(value: Typed, declared: t.Type) -> Typed | None:
    """`value` as `declared` takes it. A struct stands for its single field, or for its single geometry."""
    if fitted := fitted_type(value.type, declared):
        return convert(value, fitted)
    struct = value.type.base
    if isinstance(struct, t.Struct) and len(struct.fields) == 1:
        return fit(field(value, *struct.fields), declared)
    if isinstance(struct, t.Struct) and isinstance(declared.base, Geometry):
        shapes = [name for name, part in struct.fields.items() if isinstance(part.base, Geometry)]
        return fit(field(value, *shapes), declared) if len(shapes) == 1 else None
    return None


def misfit(actual: t.Type, declared: t.Type) -> list[str]:
    """Why one struct does not fit another, field by field."""
    have, want = actual.base, declared.base
    if not (isinstance(have, t.Struct) and isinstance(want, t.Struct)):
        return []
    return [
        f"`{name}` is {have.fields[name]}, not {wanted}" if name in have.fields else f"`{name}` is missing"
        for name, wanted in want.fields.items()
        if (not fitted_type(have.fields[name], wanted) if name in have.fields else not wanted.is_nullable)
    ]
