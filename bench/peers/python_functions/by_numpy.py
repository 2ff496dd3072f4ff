"""The translatable functions, rewritten on whole arrays. Text arrives as NumPy's fixed-width strings."""

import numpy as np
from functions import CURVE, FRAGILITY, RATES, RATIOS
from scipy.special import expit, ndtr


def codes(texts, names):
    """The position of each text among the names, or 0."""
    found = np.zeros(len(texts), np.intp)
    for number, name in enumerate(names[1:], 1):
        found[texts == name] = number
    return found


def branching(depth, storeys, cost):
    deep = np.minimum(1.0, 0.525 + 0.1 * (depth - 2))
    ratio = np.where(depth < 0.5, 0.3 * np.maximum(depth, 0), np.where(depth < 2, 0.15 + 0.25 * (depth - 0.5), deep))
    ratio /= np.sqrt(storeys)
    return ratio * cost


def tables(frame, use, storeys, cost):
    rates = np.array([list(by_use.values()) for by_use in RATES.values()])
    return cost * rates[codes(frame, list(RATES)), codes(use, list(RATES["Timber"])), np.minimum(storeys, 3) - 1]


def curve(depth, cost):
    return cost * np.interp(depth, *zip(*CURVE, strict=True))


def impact(depth, storeys, cost):
    ratio = expit(1.8 * (depth - np.where(storeys == 1, 1.5, 2.5)))
    days = np.ceil(ratio * 180).astype(np.int64)
    return {"loss": np.round(ratio * cost, 2), "days": days, "severe": (ratio > 0.5) & (cost > 2e5)}


def label(frame, use, storeys):
    kind = np.strings.lower(np.strings.strip(frame))
    kind = np.where(np.strings.startswith(kind, "reinforced"), "rc", kind)
    return np.strings.upper(use.astype("U3")) + "-" + kind + "-" + storeys.astype("U2")


def scalar_numpy(depth, cost):
    ratio = np.interp(depth, [0, 0.5, 1, 2, 4], [0, 0.2, 0.4, 0.65, 0.9])
    return np.clip(ratio * np.exp(0.05 * np.log(cost / 1e5)), 0, 1) * cost


def damage_states(frame, depth, cost):
    kind, table = codes(frame, list(FRAGILITY)), np.array(list(FRAGILITY.values()))
    with np.errstate(divide="ignore"):
        log_depth = np.log(np.maximum(depth, 0))
    expected = np.zeros(len(depth))
    for state, extra in enumerate(np.diff(RATIOS, prepend=0)):
        expected += extra * ndtr((log_depth - np.log(table[:, state, 0])[kind]) / table[:, state, 1][kind])
    return expected * cost
