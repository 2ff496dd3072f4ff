"""Gives each function that draws from `random` or `numpy.random` those generators to itself.

Its draws then follow its own seed, or else the run's, whatever other functions run beside it.
"""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.usercode.routines import Routine

_TURN = threading.RLock()


def states() -> dict[str, Any]:
    """The state of each global generator that has been imported."""
    numpy = sys.modules.get("numpy.random")
    legacy = numpy and numpy.get_state()
    return {"random": random.getstate()} | ({"numpy": (legacy[0], legacy[1].tolist(), *legacy[2:])} if legacy else {})


def _restore(saved: dict[str, Any]) -> None:
    for name, state in saved.items():
        random.setstate(state) if name == "random" else sys.modules["numpy.random"].set_state(state)


@contextmanager
def seeds_set(found: dict[str, Any], text: str) -> Iterator[None]:
    """Around the loading of a script: keep in `found` the generators that it seeded, and leave them as they were."""
    if "seed" not in text:
        yield
        return
    with _TURN:
        before = states()
        yield
        found.update({name: state for name, state in states().items() if before.get(name) != state})
        _restore(before)


class Draws:
    def __init__(self, routine: "Routine", seed: int) -> None:
        self._routine = routine
        self._seed = int.from_bytes(hashlib.blake2b(f"{seed} {routine.label}".encode(), digest_size=4).digest())
        self._states: dict[str, Any] | None = None

    @contextmanager
    def in_place(self) -> Iterator[None]:
        with _TURN:
            if "numpy" in sys.modules:
                __import__("numpy.random")
            others = states()
            if self._states is None:
                random.seed(self._seed)
                if "numpy" in others:
                    sys.modules["numpy.random"].seed(self._seed)
            _restore(self._states or self._routine.seeded)
            try:
                yield
            finally:
                self._states = states()
                _restore(others)
