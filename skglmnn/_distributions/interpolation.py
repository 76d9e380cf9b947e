"""A costly function of one number at many rows, from its values at a few."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_DEGREE, _CHUNK = 15, 8192
_TOLERANCE = 1e-10
_NODES = chebyshev.chebpts1(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))


def interpolated(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return `function(x)` for a flat, finite x, to about 1e-10.

    Ever shorter pieces of the range get a polynomial each, which is used once its last terms
    vanish. Rows that are left when that no longer pays get the function itself.
    """
    result, rows, n_pieces = np.empty(len(x)), np.arange(len(x)), 2
    while len(rows) > 2 * len(_NODES):
        left = x[rows]
        low, width = left.min(), np.ptp(left) / n_pieces
        if not width > 0:
            result[rows] = function(left[:1])
            return result
        places = (left - low) / width
        pieces = np.minimum(places.astype(np.intp), n_pieces - 1)
        used = np.flatnonzero(np.bincount(pieces))
        if 2 * len(used) * len(_NODES) > len(rows) or n_pieces > len(x):
            break
        nodes = low + width * (used + (_NODES[:, None] + 1) / 2)
        coefficients = np.zeros((len(_NODES), n_pieces))
        values = function(nodes.ravel()).reshape(nodes.shape)
        coefficients[:, used] = np.einsum("ij,jk->ik", _TO_COEFFICIENTS, values)
        for first in range(0, len(rows), _CHUNK):
            own = slice(first, first + _CHUNK)
            within, terms = 2 * (places[own] - pieces[own]) - 1, coefficients.take(pieces[own], 1)
            result[rows[own]] = chebyshev.chebval(within, terms, tensor=False)
        is_exact = np.abs(coefficients[-3:]).max(axis=0) < _TOLERANCE
        rows, n_pieces = rows[~is_exact[pieces]], 4 * n_pieces
    if len(rows):
        result[rows] = function(x[rows])
    return result


def tabulated(function: Callable[[np.ndarray], np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Return `function(counts)`, none negative, through a table if they are whole and repeat."""
    most = counts.max(initial=0)
    if most < counts.size / 2 and np.array_equal(whole := counts.astype(np.intp), counts):
        return function(np.arange(most + 1)).take(whole)
    return function(counts)
