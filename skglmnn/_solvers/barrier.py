"""A log barrier, for optima on the edge of a link's domain, where Newton's steps jam."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from .._numba.jit import Doubles, routine
from .._numba.pointers import at, call, shift
from ..families._compiled import GRADIENT, LOSS, OBSERVED
from ..families._likelihood import Likelihood


@functools.lru_cache(maxsize=64)
def _edges(link: Any, low: float, high: float) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        ends = sorted(float(link.link(np.float64(end))) for end in (low, high))
    return (max(ends[0], link.eta_min), ends[1]) if ends[0] < ends[1] else (link.eta_min, math.inf)


def eta_edges(likelihood: Likelihood) -> tuple[float, float] | None:
    """Return the range of eta that gives a valid mean, or None if every eta does."""
    if likelihood.is_multinomial:
        return None
    kind: type = type(likelihood.link)
    edges = _edges(kind, *likelihood.family.support[:2])
    return None if edges == (-math.inf, math.inf) else edges


@routine
def _barred_terms(
    n: int, k: int, y: Doubles, eta: Doubles, parameters: Doubles, out: Doubles
) -> None:
    call(at(parameters, np.int64)[0], n, k, y, eta, shift(parameters, 4), out)
    strength = parameters[1]
    for edge, side in ((parameters[2], 1.0), (parameters[3], -1.0)):
        for i in range(n if math.isfinite(edge) else 0):
            room = side * (eta[i] - edge)
            out[LOSS * n + i] -= strength * math.log(room) if room > 0 else -math.inf
            out[GRADIENT * n + i] -= side * strength / room
            out[OBSERVED * n + i] += strength / (room * room)


@dataclasses.dataclass(frozen=True)
class Barred(Likelihood):
    """A likelihood whose loss also has `-strength * log(distance to each edge)`."""

    strength: float = 0.0

    @property
    def _plain(self) -> Likelihood:
        return Likelihood(self.family, self.link, self.estimates_extra)

    @functools.cached_property
    def terms_address(self) -> int:
        return _barred_terms.address

    @functools.cached_property
    def parameters(self) -> np.ndarray:
        plain = self._plain
        values = np.array([0.0, self.strength, *(eta_edges(plain) or ()), *plain.parameters])
        values.view(np.int64)[0] = plain.terms_address
        return values
