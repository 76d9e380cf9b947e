"""Piecewise-linear bins: where a column's knots lie, and which shapes its weights stand for."""

import numpy as np

X = {
    "ramp": 0.42,
    "rpow": 0,
    "rank": 0.5,
    "hat": 0.0,
    "waves": 0,
    "wave": 0.15,
    "wpow": 0.0,
    "scales": 4,
}


def choose_knots(
    values: np.ndarray, low: float, high: float, n_bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing knots from `low` to `high`, and the share of the values at each."""
    if not low < high:
        return np.array([0.0, 1.0]), np.array([0.5, 0.5])
    knots, counts = np.unique(np.append(values, [low, high]), return_counts=True)
    if len(knots) > n_bins + 1:
        # A very common value, such as zero, takes one knot and leaves the rest to the others.
        capped = counts
        for _ in range(5):
            capped = np.minimum(counts, capped.sum() / n_bins)
        ranks = np.cumsum(capped)
        picks = np.searchsorted(ranks, np.linspace(0, ranks[-1], n_bins + 1)[1:-1])
        picks = np.unique(np.concatenate([[0], picks, [len(knots) - 1]]))
        borders = np.append(0, (picks[:-1] + picks[1:]) // 2 + 1)
        knots, counts = knots[picks], np.add.reduceat(counts, borders)
    return knots, counts / counts.sum()


def _standardised(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    scores = scores - shares @ scores
    return scores / np.sqrt(shares @ scores**2)


def knot_basis(knots: np.ndarray, shares: np.ndarray, has_missing: bool) -> np.ndarray:
    """Return a row for each knot and one for a missing number, and a column for each weight.

    The first column is a trend. The others are steps, so that L1 on their weights is a
    total-variation penalty. Each has mean zero, which is what an unexpected missing number gets.
    """
    positions = (knots - knots[0]) / (knots[-1] - knots[0])
    linear = _standardised(positions, shares)
    ranks = np.cumsum(shares) - shares / 2
    trend = (1 - X["rank"]) * np.arcsinh(linear / 2) * 2 + X["rank"] * _standardised(ranks, shares)
    m = len(knots)
    shapes = [np.zeros((m, 0))]
    if X["ramp"] and m > 2:
        shapes.append(np.tri(m, m - 1, -1) * X["ramp"] * (m - 1) ** -X.get("rpow", 0.5))
    if X["hat"] and m > 2:
        shapes.append(np.eye(m) * X["hat"])
    u = np.linspace(0, 1, m)[:, None]
    if X["waves"]:
        f = np.arange(1, min(X["waves"], m - 1) + 1)
        shapes.append(np.cos(np.pi * u * f) * X["wave"] / f ** X["wpow"])
    for level in range(1, X["scales"] + 1):
        c = 2**level
        if c < m:
            shapes.append(
                np.maximum(0, 1 - abs(u * c - np.arange(c + 1))) * X["wave"] / c ** X["wpow"]
            )
    columns = np.column_stack([_standardised(trend, shares), *shapes])
    basis = np.zeros((m + 1, columns.shape[1] + has_missing), np.float32)
    basis[:m, : columns.shape[1]] = columns - shares @ columns
    basis[m, columns.shape[1] :] = 1
    return basis
