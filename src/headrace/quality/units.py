"""Unit conversion. Pint knows the units; a table of the commonest saves the half second that it takes to start."""

import math
import re
from functools import cache
from typing import Any, NamedTuple

from headrace.extras import require
from headrace.plan.diagnostics import Code, error

_FOOT, _MILE, _KNOT = 0.3048, 1609.344, 1852 / 3600
_SCALES = {
    "length": {
        "m|meter|meters|metre|metres": 1, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "ft|feet|foot": _FOOT,
        "in|inch|inches": 0.0254, "mi|mile|miles": _MILE, "nmi": 1852,
    },
    "speed": {
        "m/s|m s-1": 1, "cm/s|cm s-1": 1e-2, "mm/s|mm s-1": 1e-3, "km/h|km/hr|kph": 1 / 3.6, "ft/s": _FOOT,
        "mph": _MILE / 3600, "kt|knot|knots": _KNOT,
    },
    "pressure": {"Pa": 1, "hPa|mbar|millibar": 100, "kPa": 1e3, "dbar": 1e4, "bar": 1e5, "atm": 101325},
    "time": {"s|sec|second|seconds": 1, "ms": 1e-3, "min|minute|minutes": 60, "h|hr|hour|hours": 3600},
    "angle": {"deg|degree|degrees": 1, "rad|radian|radians": 180 / math.pi},
    "power": {"W": 1, "kW": 1e3, "MW": 1e6},
    "voltage": {"V": 1, "mV": 1e-3, "kV": 1e3},
    "temperature": {"degC|degree_C|celsius": 1, "K|kelvin|Kelvin": 1, "degF|degree_F|fahrenheit": 5 / 9},
}  # fmt: skip
_FREEZING = {"K": 273.15, "degF": 32.0}
COMMON = {
    name: (kind, float(scale), _FREEZING.get(names.partition("|")[0], 0.0))
    for kind, scales in _SCALES.items()
    for names, scale in scales.items()
    for name in names.split("|")
}
_DEFINITIONS = (
    "degrees_north = degree = degree_north = degree_N = degrees_N = degreeN = degN",
    "degrees_east = degree = degree_east = degree_E = degrees_E = degreeE = degE",
    "@alias degree_Celsius = degree_C = degrees_C = deg_C = Celsius",
    "@alias degree_Fahrenheit = degree_F = degrees_F = deg_F = Fahrenheit",
    "@alias degree_Rankine = degree_R",
    "@alias kelvin = Kelvin",
    "fraction = 1 = unitless",
    "psu = 1e-3 = PSU",
    "ppb = 1e-9",
    "ppt = 1e-12",
    "var = volt * ampere",
)
_DEGREES = {"C": "degC", "F": "degF", "°C": "degC", "°F": "degF"}


class Conversion(NamedTuple):
    """`(value - zero) * scale + offset`, unless the units are logarithmic."""

    source: str
    target: str
    scale: float = 1.0
    zero: float = 0.0
    offset: float = 0.0
    linear: bool = True

    @property
    def changes(self) -> bool:
        return not self.linear or (self.scale, self.zero) != (1, self.offset)

    def __call__(self, values: Any) -> Any:
        """Convert an array, a number or a column."""
        if not self.linear:
            return _registry().Quantity(values, _parsed(self.source)).to(_parsed(self.target)).magnitude
        scaled = (values - self.zero if self.zero else values) * self.scale
        return scaled + self.offset if self.offset else scaled


@cache
def conversion(source: str, target: str) -> Conversion:
    """How to get from one unit to another. Temperatures are absolute values, and `C` and `F` are degrees."""
    source, target = source.strip(), target.strip()
    pair = [_DEGREES.get(unit, unit) for unit in (source, target)]
    if all(COMMON.get(unit, ("temperature",))[0] == "temperature" for unit in pair) and set(pair) & COMMON.keys():
        source, target = pair if _may_be_temperatures(pair) else (source, target)
    if source == target:
        return Conversion(source, target)
    if source in COMMON and target in COMMON and COMMON[source][0] == COMMON[target][0]:
        (_, scale, zero), (_, divisor, offset) = COMMON[source], COMMON[target]
        return Conversion(source, target, scale / divisor, zero, offset)
    return by_pint(source, target)


def by_pint(source: str, target: str) -> Conversion:
    first, second = _parsed(source), _parsed(target)
    if first.dimensionality != second.dimensionality:
        causes = [f"`{source}` is {first.dimensionality}, and `{target}` is {second.dimensionality}"]
        raise error(Code.TYPE, f"`{source}` cannot be converted to `{target}`", causes=causes)
    if any(_registry()._units[name].is_logarithmic for unit in (first, second) for name in unit._units):
        return Conversion(source, target, linear=False)
    offset, far = (float(_registry().Quantity(value, first).to(second).magnitude) for value in (0.0, 2.0**20))
    return Conversion(source, target, (far - offset) / 2.0**20, 0.0, offset)


def _may_be_temperatures(units: list[str]) -> bool:
    """False for `C` beside `mC`, where it is the coulomb."""
    return all(unit in COMMON or str(_parsed(unit).dimensionality) == "[temperature]" for unit in units)


def _parsed(unit: str) -> Any:
    registry = _registry()
    powers = re.sub(r"(?<=[A-Za-z])(?<![0-9][eE])(-?[0-9]+)(?![\w.])", r"**\1", unit)  # `m s-1`, `m3`
    if len(unit) <= 100 and unit.count("**") + unit.count("^") <= len(re.findall(r"[^\W\d]+", unit)):
        try:
            return registry.parse_units(powers.replace("%", "percent"))
        except Exception:  # Pint's parser raises many kinds
            pass
    raise error(
        Code.ARGUMENT, f"`{unit}` is not a known unit", help="write units as in `m/s`, `m s-1`, `degC` or `hPa`"
    )


@cache
def _registry() -> Any:
    registry = require("pint", "ingest").UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry
