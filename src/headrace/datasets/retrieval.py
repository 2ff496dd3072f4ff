"""From raw datasets to one with the declared names, units and times."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace.datasets.casting import cast, numbers
from headrace.datasets.merging import merged
from headrace.datasets.model import TIME, Dataset, Variable
from headrace.datasets.specs import Converter, Declared, Rule
from headrace.datasets.times import from_counts, parse_times
from headrace.plan.diagnostics import Code, HeadraceError, did_you_mean, error, listing, warning
from headrace.plan.spans import Place
from headrace.quality.checks import Array, listed, with_gaps
from headrace.quality.units import conversion

if TYPE_CHECKING:
    from headrace.frames.services import Services

_EPOCH_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds", "ms": "milliseconds", "us": "microseconds"}


class Found(NamedTuple):
    """A variable in an input, and what its converters may need to know."""

    declared: Declared
    rule: Rule
    key: str
    source: Dataset
    raw_name: str
    axes: list[Array | None]  # the coordinate along each of its dimensions, as it is now
    span: tuple[np.datetime64, np.datetime64] | None = None

    def place(self, index: int) -> Place:
        raw = self.source.variables.get(self.raw_name)
        inside = raw is not None and index < np.prod(raw.data.shape)
        return self.source.place(raw, index) if raw is not None and inside else Place(self.source.origin)


def find(declared: Declared, key: str, source: Dataset, rules: Iterable[Rule] | None = None) -> Found | None:
    """The variable in this input, by the first rule that is for it."""
    rule = next((r for r in declared.rules if re.match(r.pattern, key)) if rules is None else iter(rules), None)
    name = rule and next((name for name in rule.names if name in source.variables), None)
    if rule and name is None:  # a header may have spaces around its names
        name = next((own for wanted in rule.names for own in source.variables if own.strip() == wanted.strip()), None)
    if rule is None or name is None:
        return None
    dims = source.variables[name].dims
    axes = [source.variables[dim].values if dim in source.variables else None for dim in dims]
    return Found(declared, rule, key, source, name, axes)


def retrieved(
    run: "Services",
    sources: Mapping[str, Dataset],
    declared: Sequence[Declared],
    by_position: bool,
    merge: Mapping[str, Any],
) -> Dataset:
    """Take the variables from each input, and merge the results.

    `by_position` gives dimensions their declared names in order, whatever the input calls them.
    """
    parts = [_from_one(run, key, source, declared, by_position) for key, source in sources.items()]
    parts = [part for part in parts if part.variables]
    report_absent(run, declared, {name for part in parts for name in part.variables}, sources)
    if not parts:
        return Dataset(origin=next(iter(sources.values())).origin)
    filled = [part for part in parts if part.length] or parts[:1]
    if not filled[0].length:
        raise error(Code.DATA, "there are no rows, only a header", Place(filled[0].origin))
    first_wins = merge.get("compat") == "override"
    return merged(filled[::-1] if first_wins else filled, first_wins, merge.get("join", "outer"))


def report_absent(
    run: "Services", declared: Sequence[Declared], found: set[str], sources: Mapping[str, Dataset]
) -> None:
    """A name that no input has is most likely misspelt. It is an error if the result cannot do without it."""
    wanted = [d for d in declared if d.data is None and any(re.match(r.pattern, k) for r in d.rules for k in sources)]
    absent = [item for item in wanted if item.name not in found]
    absent += [item for item in declared if item.required and item.name not in found and item not in absent]
    measured = [item for item in wanted if not item.is_coordinate]
    nothing = bool(measured) and all(item.name not in found for item in measured)
    for item in sorted(absent, key=lambda item: not item.is_coordinate):
        mistake = _lacks(item, list(sources.values()))
        if item.required or item.is_coordinate or nothing:
            raise mistake
        (said,) = mistake.diagnostics
        run.context.warn(said._replace(message=f"{said.message}, so all its values are missing", severity="warning"))


def _lacks(item: Declared, sources: Sequence[Dataset]) -> HeadraceError:
    names = list(dict.fromkeys(name for rule in item.rules for name in rule.names)) or [item.name]
    offered = list(dict.fromkeys(name for source in sources for name in source.variables if name != "index"))
    causes = [f"the input has {listing(offered)}"]
    causes += [f"it is asked for at {rule.place}" for rule in item.rules[:1] if rule.place]
    hint = did_you_mean(names[0], offered)
    if len(offered) == 1 or any(name.startswith("Unnamed: ") for name in offered):
        hint = "check the reader's separator, and the number of lines above the header"
    message = f"there is no {listing(names).replace(' and ', ' or ')} to make `{item.name}` from"
    return error(Code.DATA, message, Place(sources[0].origin), causes=causes, help=hint)


def _from_one(run: "Services", key: str, source: Dataset, declared: Sequence[Declared], by_position: bool) -> Dataset:
    found = {item.name: hit for item in declared if (hit := find(item, key, source))}
    needed = {dim for hit in found.values() for dim in hit.declared.dims}
    for item in declared:
        if item.name in needed and item.name not in found and item.rules and item.data is None:
            hit = find(item, key, source, item.rules) if by_position else None
            if hit is None and (by_position or item.name == TIME):
                raise _lacks(item, [source])
            found |= {item.name: hit} if hit else {}
    if not by_position:
        order = {name: number for number, name in enumerate(source.variables)}
        found = dict(sorted(found.items(), key=lambda entry: order[entry[1].raw_name]))
    coordinates = {name: hit for name, hit in found.items() if hit.declared.is_coordinate}
    renamed = {dim: name for name, hit in coordinates.items() for dim in source.variables[hit.raw_name].dims}
    result, used = Dataset(attrs=dict(source.attrs), origin=source.origin, rows=_rows(source, renamed)), set()
    for name, hit in found.items():
        variable = labelled(hit, {} if by_position else renamed)
        if hit.raw_name in used:  # a hook may change either in place
            variable.data = variable.values.copy()
        used.add(hit.raw_name)
        result.variables[name] = variable
    for name in coordinates:
        convert(run, coordinates[name], result)
        if not by_position:
            variable = result.variables[name]
            variable.data = cast(variable, found[name].declared, found[name].place)
    for name, hit in found.items():
        if name not in coordinates:
            for axis, dim in enumerate(source.variables[hit.raw_name].dims):
                hit.axes[axis] = result.variables[renamed[dim]].values if dim in renamed else hit.axes[axis]
            convert(run, hit, result)
    require_one_shape(result)
    return result


def _rows(source: Dataset, renamed: Mapping[str, str]) -> dict[str, Array]:
    return {renamed.get(dim, dim): rows for dim, rows in source.rows.items()}


def labelled(found: Found, renamed: Mapping[str, str]) -> Variable:
    """The raw variable on the declared dimensions: by the coordinates that they were matched to, or else in order."""
    raw, declared = found.source.variables[found.raw_name], found.declared
    dims = tuple(renamed.get(dim, dim) for dim in raw.dims)
    if declared.is_coordinate and not dims:
        return raw.holding(raw.values.reshape(1), (declared.name,))
    if declared.is_coordinate and len(dims) > 1:
        message = f"`{found.raw_name}` has {len(dims)} dimensions, so it cannot be the coordinate `{declared.name}`"
        raise error(Code.DATA, message, Place(found.source.origin))
    named = renamed and sorted(dims) == sorted(declared.dims)
    return raw.holding(raw.data, tuple(declared.dims) if len(dims) == len(declared.dims) and not named else dims)


def require_one_shape(dataset: Dataset) -> None:
    sizes: dict[str, tuple[str, int]] = {}
    for name, variable in dataset.variables.items():
        for dim, size in zip(variable.dims, variable.data.shape, strict=True):
            other, expected = sizes.setdefault(dim, (name, size))
            if size != expected:
                message = f"`{name}` has {size:,} values along `{dim}`, but `{other}` has {expected:,}"
                raise error(Code.DATA, message, Place(dataset.origin))


def convert(run: "Services", found: Found, result: Dataset) -> None:
    """Run a variable's converters, in its place in `result`."""
    name = found.declared.name
    result.variables[name] = _with_one_fill(result.variables[name], found.declared)
    for converter in found.rule.converters:
        variable = result.variables[name]
        if converter.plugin:
            converter.plugin(run, found, result)
        elif converter.kind == "units":
            result.variables[name] = _in_units(run, variable, found, converter)
        elif converter.kind in ("time", "epoch"):
            result.variables[name] = Variable(variable.dims, as_times(variable, converter, found), _untimed(variable))
        else:
            from headrace.datasets.regridding import regrid

            regrid(converter, found, result)


def _untimed(variable: Variable) -> dict[str, Any]:
    return {key: value for key, value in variable.attrs.items() if key not in ("units", "_FillValue")}


def as_times(variable: Variable, converter: Converter, found: Found) -> Array:
    options = converter.options
    if converter.kind == "time":
        return parse_times(variable, found.place, options.get("format"), options.get("zone"), options.get("more", {}))
    counts = with_gaps(numbers(variable, found.declared.name, found.place), found.declared.attrs.get("_FillValue"))
    return from_counts(counts, f"{_EPOCH_UNITS.get(options['unit'], 'nanoseconds')} since 1970-01-01")


def _with_one_fill(variable: Variable, declared: Declared) -> Variable:
    """What the input marks as missing, marked as the result does."""
    marks = [mark for key in ("_FillValue", "missing_value") for mark in listed(variable.attrs.get(key))]
    fill = declared.attrs.get("_FillValue", np.nan)
    if not marks or variable.kind not in "fiu" or any(isinstance(mark, str) for mark in [*marks, fill]):
        return variable
    marked = np.isin(variable.values, marks)
    result = variable.holding(np.where(marked, np.float64(fill), variable.values) if marked.any() else variable.data)
    result.attrs = {key: value for key, value in result.attrs.items() if key not in ("_FillValue", "missing_value")}
    return result


def _in_units(run: "Services", variable: Variable, found: Found, converter: Converter) -> Variable:
    declared, given = found.declared, converter.options.get("source")
    source, target = given or variable.attrs.get("units"), declared.attrs.get("units")
    textual = variable.kind in "OUS" and np.dtype(declared.dtype or "O").kind not in "fiu"
    if not source or not target or textual or variable.kind in "Mm" or source == target:
        return variable
    if " since " in str(source):
        return Variable(variable.dims, from_counts(variable.values, str(source)), _untimed(variable))
    if " since " in str(target) or (converter.options.get("bare_numbers") and "1" in (str(source), str(target))):
        return variable
    try:
        change = conversion(str(source), str(target))
    except HeadraceError as refusal:
        (said,) = refusal.diagnostics
        causes, at = [said.message, *said.causes], Place(found.source.origin)
        if given or said.code is Code.TYPE:
            raise error(Code.DATA, f"`{declared.name}` cannot be converted", at, causes=causes) from None
        message = f"`{declared.name}` is in `{source}` here, and was labelled `{target}` without being converted"
        run.context.warn(warning(Code.DATA, message, at, causes=causes, help="name its input units in the config"))
        return variable
    result = variable.holding(variable.data)
    result.attrs["units"] = target
    if change.changes:
        values = numbers(variable, declared.name, found.place)
        marks = [m for key in ("_FillValue", "missing_value") for m in listed(declared.attrs.get(key))]
        result.data = np.asarray(change(values.astype(np.float64, copy=False)))
        for mark in marks:
            result.data[values == mark] = declared.attrs.get("_FillValue", np.nan)
    return result
