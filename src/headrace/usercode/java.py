"""The Java classes that RiskScape's Jython files import: types for their headers, curves, and `java.util.Random`."""

import contextlib
import math
import random
import sys
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

# ruff: noqa: N802 - these are Java's names

_TYPE_NAMES = ("text", "integer", "floating", "boolean", "date", "anything", "geometry", "decimal", "smallint")


class JavaType(str):
    """A type, held as its type expression."""

    def and_(self, name: str, type: str) -> "JavaType":
        return JavaType(f"{self[:-1]}{', ' * (self != 'struct()')}{_quoted(name)}: {written(type)})")

    def build(self) -> "JavaType":
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("and", "add"):
            return self.and_
        raise AttributeError(name)


def written(type: str) -> str:
    """The type expression for a header's type, which may be the id of one of the project's."""
    return type if isinstance(type, JavaType) or "(" in type else _quoted(type)


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _struct(*pairs: str) -> JavaType:
    built = JavaType("struct()")
    for name, type in zip(pairs[::2], pairs[1::2], strict=True):
        built = built.and_(name, type)
    return built


_TYPES = {name.upper(): JavaType(name) for name in _TYPE_NAMES}
_NULLABLE = {name: JavaType(f"nullable({type})") for name, type in _TYPES.items()}


def polynomial(*coefficients: float) -> Callable[[float], float]:
    return lambda x: sum(coefficient * x**power for power, coefficient in enumerate(coefficients))


class DiscreteFunction:
    """A function of one number, built from points and ranges. A range holds its top only if none starts there."""

    def __init__(self) -> None:
        self.pieces: list[tuple[float, float, Any]] = []
        self.interpolates = False

    @classmethod
    def builder(cls) -> "DiscreteFunction":
        return cls()

    def addPoint(self, x: float, y: float) -> "DiscreteFunction":
        return self.addConstant(x, x, y)

    def addConstant(self, low: float, high: float, y: float) -> "DiscreteFunction":
        return self.addFunction(low, high, polynomial(y))

    def addFunction(self, low: float, high: float, function: Any) -> "DiscreteFunction":
        self.pieces.append((low, high, getattr(function, "call", function)))
        return self

    def withLinearInterpolation(self) -> "DiscreteFunction":
        self.interpolates = True
        return self

    def build(self) -> Callable[[float], float]:
        pieces = sorted(self.pieces, key=lambda piece: piece[:2])
        lows, interpolates = [low for low, _, _ in pieces], self.interpolates

        def function(x: float) -> float:
            after = bisect_right(lows, x)
            if after:
                _, high, piece = pieces[after - 1]
                if x <= high:
                    return float(piece(x))
                if interpolates and after < len(pieces):
                    low, _, following = pieces[after]
                    return float(piece(high) + (following(low) - piece(high)) * (x - high) / (low - high))
            raise ValueError(f"{x} is outside the function's ranges")

        return function


class Random:
    """`java.util.Random`, by the algorithm that its documentation fixes, so a seed gives the same numbers."""

    def __init__(self, seed: int | None = None) -> None:
        self._state: int | None = None  # an unseeded one follows the run's seed, from its first draw
        self._spare: float | None = None
        if seed is not None:
            self.setSeed(seed)

    def setSeed(self, seed: int) -> None:
        self._state, self._spare = (int(seed) ^ 0x5DEECE66D) % 2**48, None

    def _next(self, bits: int) -> int:
        state = random.getrandbits(48) if self._state is None else self._state
        self._state = (state * 0x5DEECE66D + 11) % 2**48
        return ((self._state >> (48 - bits)) + 2**31) % 2**32 - 2**31

    def nextInt(self, bound: int | None = None) -> int:
        if bound is None:
            return self._next(32)
        if bound <= 0:
            raise ValueError("bound must be positive")
        if bound & -bound == bound:
            return bound * self._next(31) >> 31
        while (bits := self._next(31)) - bits % bound + bound > 2**31:
            pass
        return bits % bound

    def nextLong(self) -> int:
        return ((self._next(32) << 32) + self._next(32) + 2**63) % 2**64 - 2**63

    def nextBoolean(self) -> bool:
        return self._next(1) != 0

    def nextFloat(self) -> float:
        return self._next(24) / (1 << 24)

    def nextDouble(self) -> float:
        return ((self._next(26) << 27) + self._next(27)) / (1 << 53)

    def nextGaussian(self) -> float:
        spare, self._spare = self._spare, None
        while spare is None:
            a, b = 2 * self.nextDouble() - 1, 2 * self.nextDouble() - 1
            if 0 < (square := a * a + b * b) < 1:
                scale = math.sqrt(-2 * math.log(square) / square)
                spare, self._spare = a * scale, b * scale
        return spare


_SAME_IN_JAVA = ("exp", "log", "log10", "sqrt", "pow", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot")
_MATH = ModuleType("Math")
vars(_MATH).update(
    {name: getattr(math, name) for name in _SAME_IN_JAVA}, PI=math.pi, E=math.e, abs=abs, min=min, max=max
)

_CLASSES: dict[str, dict[str, Any]] = {
    "nz.org.riskscape.engine.types": {
        "Types": SimpleNamespace(**_TYPES),
        "Struct": SimpleNamespace(of=_struct, builder=_struct, EMPTY_STRUCT=_struct()),
        "Nullable": SimpleNamespace(of=lambda type: JavaType(f"nullable({written(type)})"), **_NULLABLE),
        "RSList": SimpleNamespace(create=lambda type: JavaType(f"list({written(type)})")),
    },
    "nz.org.riskscape.engine.function": {
        "DiscreteFunction": DiscreteFunction,
        "Maths": SimpleNamespace(newPolynomial=polynomial),
    },
    "java.util": {"Random": Random, "HashMap": dict, "ArrayList": list},
    "java.lang": {"Math": _MATH},
}
_TURN = threading.RLock()


@contextlib.contextmanager
def java_modules() -> Iterator[None]:
    """Within this block, the classes above can be imported."""
    modules: dict[str, ModuleType] = {}
    for package, classes in _CLASSES.items():
        parts = package.split(".")
        for depth in range(1, len(parts) + 1):
            module = modules.setdefault(name := ".".join(parts[:depth]), ModuleType(name))
            module.__path__ = []
            if depth > 1:
                setattr(modules[name.rpartition(".")[0]], parts[depth - 1], module)
        vars(modules[package]).update(classes)
    with _TURN:
        added = modules.keys() - sys.modules.keys()
        sys.modules.update({name: modules[name] for name in added})
        try:
            yield
        finally:
            for name in added:
                del sys.modules[name]
