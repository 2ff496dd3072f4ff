"""The one type system of every dialect."""

from collections.abc import Iterable, Mapping
from typing import Any


class Type:
    """A type, compared by value. `storage` names the Polars dtype that holds a type with no parts."""

    storage = "String"
    broken = False  # True if a mistake, already reported, left some part of the type unknown

    def _key(self) -> Any:
        return tuple(vars(self).values())

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return str(self)

    @property
    def is_nullable(self) -> bool:
        return False

    @property
    def base(self) -> "Type":
        """This type without its nullability."""
        return self

    def or_null(self, nullable: bool = True) -> "Type":
        return Nullable(self) if nullable and not self.is_nullable else self

    def common_with(self, other: "Type") -> "Type | None":
        """The narrowest type that holds both, neither being nullable; None if they are unrelated."""
        return self if self == other else None


class Scalar(Type):
    def __init__(self, name: str, storage: str, broken: bool = False) -> None:
        self.name = name
        self.storage = storage
        self.broken = broken

    def __str__(self) -> str:
        return self.name

    def common_with(self, other: Type) -> Type | None:
        return FLOATING if {self, other} == {INTEGER, FLOATING} else super().common_with(other)


TEXT = Scalar("Text", "String")
INTEGER = Scalar("Integer", "Int64")
FLOATING = Scalar("Floating", "Float64")
BOOL = Scalar("Bool", "Boolean")
DATE = Scalar("Date", "Date")
ANYTHING = Scalar("Anything", "String")  # values of unrelated types, each held as its text
NOTHING = Scalar("Nothing", "Boolean")  # the items of `[]`: fits any type
UNKNOWN = Scalar("?", "Null", broken=True)
NUMBERS = (INTEGER, FLOATING)


class Json(Scalar):
    """Any JSON value, held as its text. A null of this type is *absent*, which differs from JSON's `null`."""

    def common_with(self, other: Type) -> Type | None:
        return self


JSON = Json("Json", "String")
REST = "..."  # the field of an open struct: a Json object that holds whatever has no field of its own


class Timestamp(Type):
    def __init__(self, zone: str | None = None, unit: str = "us") -> None:
        self.zone = zone
        self.unit = unit

    def __str__(self) -> str:
        return f"Timestamp({self.zone})" if self.zone else "Timestamp"

    def common_with(self, other: Type) -> Type | None:
        if not isinstance(other, Timestamp) or (self.zone is None) != (other.zone is None):
            return None
        return Timestamp(self.zone, "ns" if "ns" in (self.unit, other.unit) else "us")


class Enumeration(Type):
    """One of a list of labels, ordered as listed."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = tuple(labels)

    def __str__(self) -> str:
        return f"Enum({', '.join(self.labels)})"

    def common_with(self, other: Type) -> Type | None:
        return TEXT if other == TEXT else super().common_with(other)


class Restricted(Type):
    """A declared type that admits only some values of `inner`. Values that pass have the type `inner`."""

    def __init__(self, inner: Type, bounds: tuple[float, float] | None = None, values: Iterable[Any] = ()) -> None:
        self.inner = inner
        self.bounds = bounds
        self.values = tuple(values)

    def __str__(self) -> str:
        return f"{'Range' if self.bounds else 'Set'}({self.inner}, {', '.join(map(repr, self.bounds or self.values))})"


class Opaque(Type):
    """A column type that Headrace carries from input to output without computing on it."""

    def __init__(self, name: str, dtype: Any) -> None:
        self.name = name
        self.dtype = dtype

    def __str__(self) -> str:
        return self.name


class Handle(Type):
    """Something that is not data, such as a relation or a coverage. A column holds the text that identifies it."""

    def __init__(self, kind: str, inner: Type) -> None:
        self.kind = kind
        self.inner = inner

    def __str__(self) -> str:
        return f"{self.kind}({self.inner})"


class Nullable(Type):
    def __init__(self, inner: Type) -> None:
        self.inner = inner
        self.broken = inner.broken

    def __str__(self) -> str:
        return f"Nullable({self.inner})"

    @property
    def is_nullable(self) -> bool:
        return True

    @property
    def base(self) -> Type:
        return self.inner


class Omissible(Nullable):
    """A nullable type whose null means *absent*: a document leaves the key out."""


def may_be_absent(type: Type) -> bool:
    return isinstance(type, Omissible) or (type.is_nullable and type.base == JSON)


class ListOf(Type):
    def __init__(self, item: Type) -> None:
        self.item = item
        self.broken = item.broken

    def __str__(self) -> str:
        return f"List({self.item})"

    def common_with(self, other: Type) -> Type | None:
        return ListOf(common_type(self.item, other.item)) if isinstance(other, ListOf) else None


class MapOf(Type):
    """Values by key, where the keys are data."""

    def __init__(self, key: Type, value: Type) -> None:
        self.key = key
        self.value = value

    def __str__(self) -> str:
        return f"Map({self.key}, {self.value})"


class Struct(Type):
    """Ordered, named fields. A row is a struct."""

    def __init__(self, fields: Mapping[str, Type]) -> None:
        self.fields = dict(fields)
        self.broken = any(field.broken for field in self.fields.values())

    @property
    def is_open(self) -> bool:
        """Whether a value may have further attributes, which only the data can name."""
        return REST in self.fields and self.fields[REST].base == JSON

    @property
    def typed(self) -> dict[str, Type]:
        """The fields, less the rest of an open struct."""
        return {name: type for name, type in self.fields.items() if name != REST} if self.is_open else self.fields

    def _key(self) -> Any:
        return tuple(self.fields.items())

    def __str__(self) -> str:
        return "{" + ", ".join(n if n == REST else f"{n}=>{field}" for n, field in self.fields.items()) + "}"

    def common_with(self, other: Type) -> Type | None:
        if not isinstance(other, Struct):
            return None
        if (self.is_open or other.is_open) and self != other:
            return OPEN_ROW  # a field of one may be in the rest of the other
        absent = Nullable(NOTHING)
        names = {**self.fields, **other.fields}
        return Struct({n: common_type(self.fields.get(n, absent), other.fields.get(n, absent)) for n in names})


OPEN_ROW = Struct({REST: JSON})


class DatasetOf(Struct):
    """What a stream carries in place of rows: one whole dataset, of which these variables are known."""


def related_type(a: Type, b: Type) -> Type | None:
    """The narrowest type that holds both, or None if they are unrelated."""
    x, y = a.base, b.base
    common = y if x == NOTHING else x if y == NOTHING else x.common_with(y) or y.common_with(x)
    if common and Omissible in (type(a), type(b)) and Nullable not in (type(a), type(b)):
        return Omissible(common)
    return common and common.or_null(a.is_nullable or b.is_nullable)


def common_type(*types: Type) -> Type:
    """The narrowest type that holds all of `types`. Unrelated types give Anything."""
    common: Type = NOTHING
    for other in types:
        common = related_type(common, other) or ANYTHING.or_null(common.is_nullable or other.is_nullable)
    return common


def unrestricted(declared: Type) -> Type:
    """The type of the values that a declared type admits."""
    base = declared.base
    if isinstance(base, Restricted):
        base = base.inner
    elif isinstance(base, ListOf):
        base = ListOf(unrestricted(base.item))
    elif isinstance(base, Struct):
        base = Struct({name: unrestricted(field) for name, field in base.fields.items()})
    return base.or_null(declared.is_nullable)
