"""Ridge fits to few rows of many columns. Their coefficients are a mix of the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._design import DenseColumns, Design
from .cholesky import Factor
from .penalty import Penalty
from .problem import Problem

# The rows' products cost a sweep for every 30 rows, and L-BFGS takes 15 to 80 sweeps.
_MOST_ROWS = 600
_CHUNK_CELLS = 2**20


def row_space_pays(problem: Problem, penalty: Penalty) -> bool:
    """Say whether a problem can be posed on as many columns as it has rows, and gains by it."""
    rows, is_ridge = problem.rows, penalty.is_smooth and penalty.centre is None
    is_wide = rows.n_rows <= min(_MOST_ROWS, rows.design.n_dense / 2) and not rows.design.n_indexed
    is_plain = rows.in_memory and not problem.has_extra
    return is_wide and is_ridge and is_plain and bool(penalty.ridge[1:].all())


def _row_products(design: Design, weights: np.ndarray, n_threads: int) -> np.ndarray:
    """Return X @ diag(weights) @ X.T for the dense columns, centred, a few at a time."""
    assert design.dense is not None
    n, products = design.n_rows, np.zeros((design.n_rows + 1,) * 2)
    step = max(_CHUNK_CELLS // n, 2 * n)
    for first in range(0, design.n_dense, step):
        columns = np.arange(first, min(first + step, design.n_dense))
        values = design.dense.select(columns).to_array()
        values = values if design.centre is None else values - design.centre[columns]
        products += Design(len(columns), DenseColumns(values.T)).gram(weights[columns], n_threads)
    return products[1:, 1:].copy()


def row_space_fit(
    problem: Problem, ridge: np.ndarray, solve: Callable[[Any, Penalty], np.ndarray]
) -> np.ndarray | None:
    """Return the coefficients, by a fit to columns whose rows have the same products as X's.

    Those products lose the small columns beside huge ones, so the result is only a start.
    """
    rows, n = problem.rows, problem.rows.n_rows
    products = _row_products(rows.design, 1 / ridge[1:], problem.n_threads)
    factor = Factor.of_hessian(products, np.zeros(n), np.zeros(n, dtype=bool), 1e-13, True)
    if not factor.is_finite:
        return None
    narrow = rows.on(Design(n, DenseColumns(factor.lower_root())))
    small = solve(narrow, Penalty.of_ridge(1.0, n + 1))
    mix = np.stack([factor.solve_upper(own) for own in small[1:].T], axis=1)
    coef = rows.design.transposed(mix, problem.n_threads)
    coef[0], coef[1:] = small[0], coef[1:] / ridge[1:, None]
    return coef
