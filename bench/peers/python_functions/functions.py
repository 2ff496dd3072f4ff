"""Functions of one row, as their authors would write them. Those after `damage_states` are beyond the translator."""

import hashlib
import math
import re
from typing import TypedDict

import numpy as np
from scipy import stats


def branching(depth: float, storeys: int, cost: float) -> float:
    if depth <= 0:
        return 0
    if depth < 0.5:
        ratio = 0.3 * depth
    elif depth < 2:
        ratio = 0.15 + 0.25 * (depth - 0.5)
    else:
        ratio = min(1.0, 0.525 + 0.1 * (depth - 2))
    if storeys > 1:
        ratio = ratio / math.sqrt(storeys)
    return ratio * cost


RATES = {
    "Timber": {"Residential": [0.9, 0.7, 0.6], "Commercial": [1.0, 0.8, 0.7], "School": [0.8, 0.75, 0.7]},
    "Masonry": {"Residential": [0.6, 0.5, 0.4], "Commercial": [0.7, 0.55, 0.5], "School": [0.5, 0.45, 0.4]},
    "Steel": {"Residential": [0.4, 0.3, 0.25], "Commercial": [0.45, 0.35, 0.3], "School": [0.35, 0.3, 0.2]},
}


def tables(frame: str, use: str, storeys: int, cost: float) -> float:
    by_use = RATES.get(frame, RATES["Timber"])
    if use not in by_use:
        use = "Residential"
    return cost * by_use[use][min(storeys, 3) - 1]


CURVE = [(0.0, 0.0), (0.25, 0.08), (0.5, 0.2), (1.0, 0.4), (2.0, 0.65), (4.0, 0.9), (6.0, 1.0)]


def curve(depth: float, cost: float) -> float:
    for (x0, y0), (x1, y1) in zip(CURVE, CURVE[1:]):  # noqa: B905, RUF007
        if x0 <= depth < x1:
            return cost * (y0 + (y1 - y0) * (depth - x0) / (x1 - x0))
    return 0.0 if depth < 0 else cost


class Impact(TypedDict):
    loss: float
    days: int
    severe: bool


def logistic(x, middle, slope):
    return 1 / (1 + math.exp(-slope * (x - middle)))


def impact(depth: float, storeys: int, cost: float) -> Impact:
    ratio = logistic(depth, 1.5 if storeys == 1 else 2.5, 1.8)
    return {"loss": round(ratio * cost, 2), "days": math.ceil(ratio * 180), "severe": ratio > 0.5 and cost > 2e5}


def label(frame: str, use: str, storeys: int) -> str:
    kind = frame.strip().lower()
    if kind.startswith("reinforced"):
        kind = "rc"
    return f"{use[:3].upper()}-{kind}-{storeys}"


def scalar_numpy(depth: float, cost: float) -> float:
    ratio = np.interp(depth, [0, 0.5, 1, 2, 4], [0, 0.2, 0.4, 0.65, 0.9])
    return np.clip(ratio * np.exp(0.05 * np.log(cost / 1e5)), 0, 1) * cost


FRAGILITY = {
    "Timber": [(0.4, 0.9), (1.0, 0.7), (2.0, 0.5), (3.3, 0.5)],
    "Masonry": [(0.3, 1.0), (1.1, 0.8), (2.5, 0.6), (5.2, 0.7)],
    "Steel": [(0.4, 0.9), (1.1, 0.7), (2.1, 0.7), (9.7, 0.7)],
}
RATIOS = [0.05, 0.3, 0.7, 1.0]


def damage_states(frame: str, depth: float, cost: float) -> float:
    expected = worse = 0
    for (median, beta), ratio in reversed(list(zip(FRAGILITY.get(frame, FRAGILITY["Timber"]), RATIOS, strict=True))):
        reached = stats.lognorm.cdf(depth, beta, scale=median)
        expected += (reached - worse) * ratio
        worse = reached
    return expected * cost


def solver(depth: float, cost: float) -> float:
    """Colebrook's friction factor, iterated until it settles."""
    reynolds, factor, step = 4000 + cost, 0.02, 1.0
    while step > 1e-12:
        better = (-2 * math.log10(1e-4 / (1 + abs(depth)) / 3.7 + 2.51 / (reynolds * math.sqrt(factor)))) ** -2
        factor, step = better, abs(better - factor)
    return factor


def pseudonym(frame: str, use: str, cost: float) -> str:
    words = re.findall(r"[A-Z][a-z]+", f"{frame} {use}")
    return hashlib.sha256("/".join([*sorted(words), repr(cost)]).encode()).hexdigest()[:12]


def trivial(cost: float) -> int:
    return math.frexp(cost)[1]
