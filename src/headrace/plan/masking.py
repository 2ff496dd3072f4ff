"""Keeping sensitive values out of what is shown and stored."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from headrace.plan.diagnostics import HeadraceError

MASK = "***"
_OURS = frozenset({"id", "status", "started", "versions", "severity", "code", "format", "checksum", "kind", "mode"})

Data = TypeVar("Data")


def masked(data: Data, secrets: Collection[str]) -> Data:
    """Text, or any nesting of lists, dicts and named tuples, with each secret replaced wherever it appears."""
    spellings = {form for secret in secrets if secret for form in (secret, secret.replace("\\", "/"))}
    result: Data = _masked(data, sorted(spellings, key=len, reverse=True)) if spellings else data
    return result


@contextmanager
def masking(secrets: Collection[str]) -> Iterator[None]:
    """Mask the diagnostics of an error raised inside."""
    try:
        yield
    except HeadraceError as failure:
        failure.diagnostics[:] = masked(failure.diagnostics, secrets)
        raise


def _masked(data: Any, secrets: list[str]) -> Any:
    if isinstance(data, str):
        for secret in secrets:
            data = data.replace(secret, MASK)
        return data
    if isinstance(data, Mapping):
        return {key: part if key in _OURS else _masked(part, secrets) for key, part in data.items()}
    if hasattr(data, "_asdict"):
        return type(data)(**_masked(data._asdict(), secrets))
    return type(data)(_masked(part, secrets) for part in data) if isinstance(data, list | tuple) else data
