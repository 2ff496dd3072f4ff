"""Hashes and UUIDs."""

import hashlib
from collections.abc import Callable

import polars as pl

from headrace.frames.builder import Builder
from headrace.functions._declare import Text, builtin, op, rule
from headrace.plan import types as t
from headrace.plan.checker import Checker
from headrace.plan.diagnostics import Code, error, listing
from headrace.plan.typed import Typed
from headrace.schemas import links

_METHODS = ("md5", "sha1", "sha256", "sha512")


def _known(method: str) -> None:
    if method not in _METHODS:
        raise error(Code.ARGUMENT, f"there is no hash `{method}`", help=f"the hashes are {listing(_METHODS)}")


def _each_text(b: Builder, text: pl.Expr, function: Callable[[str], str]) -> pl.Expr:
    def on_batch(texts: pl.Series) -> pl.Series:
        return pl.Series([None if value is None else function(value) for value in texts.to_list()], dtype=pl.String)

    return b.apply(on_batch, [text], pl.String)


@builtin(t.TEXT, vet={"method": _known})
def digest(b: Builder, text: Text, method: str = "sha256") -> pl.Expr:
    """The hash of the text's UTF-8 bytes, in lower-case hexadecimal: `md5`, `sha1`, `sha256` or `sha512`.

    Examples:
        digest('abc', 'md5')   => 900150983cd24fb0d6963f7d28e17f72 : Text
    """
    hashed = getattr(hashlib, method)
    return _each_text(b, text, lambda value: hashed(value.encode(), usedforsecurity=False).hexdigest())


@builtin(t.TEXT)
def uuid5(b: Builder, text: Text, namespace: str = "") -> pl.Expr:
    """The version 5 UUID of the text, in the URL namespace, or in the version 3 UUID of the DNS name `namespace`.

    Examples:
        uuid5('http://python.org/')   => 4c565f0d-3f5a-5890-b41b-20cf47701c5e : Text
    """
    space = links.namespace_of(namespace)
    return _each_text(b, text, lambda value: links.uuid5(space, value))


@rule()
def random_uuid(c: Checker) -> Typed:
    """A version 4 UUID for each row. Like every draw, it is fixed by the seed.

    Examples:
        str_length(random_uuid())   => 36 : Integer
    """
    return c.emit(_random_uuid, t.TEXT, site=c.site())


@op(volatile=True, splits=True)
def _random_uuid(b: Builder, site: str) -> pl.Expr:
    draws = pl.concat_str([b.draw(f"{site}/{n}") for n in range(3)], separator=" ")
    return _each_text(b, draws, lambda value: links.uuid_text(hashlib.sha256(value.encode()).hexdigest(), "4"))
