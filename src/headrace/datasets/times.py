"""Times from text and numbers, and back. They are held without a zone, and mean UTC."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.model import TIME, Dataset, Variable, shown_value
from headrace.extras import require
from headrace.plan.diagnostics import Code, error
from headrace.plan.spans import Place
from headrace.quality.checks import Array, missing

_PLAIN_FORMAT = re.compile(r"(?=.*%Y)(?=.*%m)(?=.*%d)(?:%[YmdHMS]|[^%])+(?:(?<=%S\.)%f)?Z?")
_UNITS = {
    "days": 86_400 * 10**9, "hours": 3600 * 10**9, "minutes": 60 * 10**9, "seconds": 10**9, "milliseconds": 10**6,
    "microseconds": 10**3, "nanoseconds": 1,
}  # fmt: skip
_SINCE = re.compile(r"(?i)\s*([a-z]+?)s? since (\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d))?\s*(?:Z|UTC|\+?00?:00)?\s*")


def parse_times(
    variable: Variable,
    place: Callable[[int], Place],
    format: str | None = None,
    zone: str | None = None,
    options: Mapping[str, Any] = {},
) -> Array:
    """Read text with a `strptime` format. Times that state no offset are in `zone`."""
    parsed = None if options or len(variable.dims) != 1 else _quickly(variable, format)
    if parsed is None:
        parsed = _thoroughly(variable.values.ravel(), place, format, options)
    if parsed.dtype.time_zone is None and zone and zone.upper() != "UTC":  # type: ignore[attr-defined]
        local, parsed = parsed, parsed.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
        for index in (parsed.is_null() & local.is_not_null()).arg_true()[:1]:
            message = f"{local[index]} is repeated or skipped when the clocks change in {zone}"
            hint = "if the logger's clock ignores daylight saving, name a fixed zone such as `Etc/GMT-1`"
            raise error(Code.DATA, message, place(index), help=hint)
    return parsed.to_numpy().astype("datetime64[ns]", copy=False).reshape(variable.data.shape)


def _quickly(variable: Variable, format: str | None) -> pl.Series | None:
    """By Polars, for the formats on which it agrees with pandas. None if it does not take every value."""
    if variable.kind not in "OU" or not _PLAIN_FORMAT.fullmatch(format or ""):
        return None
    try:
        text = pl.Series(variable.data, dtype=pl.String)
        times = text.str.to_datetime(str(format).replace(".%f", "%.f"), time_unit="us", cache=False)
        ends: list[Any] = [times.min(), times.max()]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError):
        return None
    return times if all(time and 1678 <= time.year < 2262 for time in ends) else None


def _thoroughly(
    values: Array, place: Callable[[int], Place], format: str | None, options: Mapping[str, Any]
) -> pl.Series:
    pd = require("pandas", "ingest")
    if values.dtype.kind == "O":
        values = np.array([value.strip() if isinstance(value, str) else value for value in values], object)
    settings = {"format": format, "utc": "%z" in (format or ""), **options}
    if not format and not options and values.dtype.kind in "OU":
        settings["format"] = _only_format(values, place)
    times = pd.to_datetime(values, **settings | {"errors": "coerce"})
    unread = np.asarray(times.isna() | (times.year < 1678) | (times.year >= 2262)) & ~missing(values)
    if unread.any() and options.get("errors") != "coerce":
        index = int(unread.argmax())
        form = f" in the format `{settings['format']}`" if settings["format"] else ""
        raise error(Code.DATA, f"{shown_value(values[index])} is not a time{form}", place(index))
    naive = pl.Series((times.tz_convert(None) if times.tz else times).to_numpy().astype("datetime64[ns]"))
    return naive.dt.replace_time_zone("UTC") if times.tz else naive


def _only_format(values: Array, place: Callable[[int], Place]) -> str | None:
    """The format of times that were given none. Day and month must not be open to doubt."""
    import warnings

    pd = require("pandas", "ingest")
    known = np.flatnonzero(~missing(values))
    if not len(known) or not isinstance(first := values[known[0]], str):
        return None
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return "ISO8601"
    with warnings.catch_warnings(action="ignore"):
        guesses = {
            pd.tseries.api.guess_datetime_format(str(first), dayfirst=day) for day in (False, not first[:4].isdigit())
        }
    fitting = [f for f in guesses if f and pd.to_datetime(values[known], format=f, errors="coerce").notna().all()]
    if len(fitting) > 1:
        hint = f"give the time's format: `{fitting[0]}` or `{fitting[1]}`"
        raise error(Code.DATA, f"`{first}` could have its day or its month first", place(int(known[0])), help=hint)
    chosen: str | None = fitting[0] if fitting else guesses.pop()
    return chosen


def counted_from(units: Any) -> tuple[str, np.datetime64] | None:
    """The unit and the origin of `seconds since 1970-01-01`, where it is that plain."""
    match = _SINCE.fullmatch(str(units))
    if not match or f"{match[1].lower()}s" not in _UNITS or not "1678" <= match[2] < "2262":
        return None
    return f"{match[1].lower()}s", np.datetime64(f"{match[2]}T{match[3] or '00:00:00'}", "s")


def from_counts(values: Array, units: str) -> Array:
    """The times that numbers stand for, in units such as `seconds since 1970-01-01`."""
    xr = require("xarray", "ingest")
    try:
        coder = xr.coders.CFDatetimeCoder(use_cftime=False)
        return np.asarray(coder.decode(xr.Variable("n", values.ravel(), {"units": units})).values).reshape(values.shape)
    except (ValueError, OverflowError):
        span = f"from {np.nanmin(values)} to {np.nanmax(values)}"
        raise error(Code.DATA, f"numbers {span} cannot be read as `{units}`") from None


def to_counts(times: Array, units: str | None) -> tuple[Array, str] | None:
    """Times as whole numbers if all are, and the units as they are stored. None for units that are not plain."""
    known = ~np.isnat(times)
    if units is None:
        units = "seconds" if (times == times.astype("datetime64[s]"))[known].all() else "nanoseconds"
        units += " since 1970-01-01"
    if (since := counted_from(units)) is None:
        return None
    unit, origin = since
    elapsed = (times.astype("datetime64[ns]") - origin).astype(np.int64)
    counts, rest = np.divmod(elapsed, _UNITS[unit])
    if rest[known].any():
        counts = np.where(known, counts + rest / _UNITS[unit], np.nan)
    elif not known.all():
        counts = np.where(known, counts, np.iinfo(np.int64).min)  # xarray's own mark for no time
    return np.asarray(counts), f"{unit} since {str(origin).removesuffix('T00:00:00')}"


def times_of(dataset: Dataset) -> Array:
    """The dataset's times, which name its files."""
    variable = dataset.variables.get(TIME)
    if variable is not None and variable.kind in "fiu" and " since " in str(variable.attrs.get("units")):
        return from_counts(variable.values, variable.attrs["units"])
    if variable is None or variable.kind != "M":
        hint = "retrieve a `time` coordinate, and convert it to times"
        raise error(Code.DATA, "there are no times to name the result by", Place(dataset.origin), help=hint)
    return np.atleast_1d(variable.values)


def earliest(times: Array, origin: str) -> np.datetime64:
    if np.isnat(times).all():
        raise error(Code.DATA, "there is no row with a time, so there is nothing to store", Place(origin))
    return np.datetime64(np.fmin.reduce(times.ravel()))
