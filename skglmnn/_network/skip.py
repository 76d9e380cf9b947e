"""The linear skip: a ridge GLM on the inputs, whose penalty is chosen on the held-out rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._design import Design
from .._numba.threads import parallel_map
from .._solvers import Penalty, Rows, Solver
from .objective import Examples, Objective

# Penalties, as numbers of rows that the prior is worth
_PRIOR_ROWS = 3000.0 / 3.0 ** np.arange(12)
_DEFAULT_PRIOR_ROWS = 1.0
# This many held-out rows are enough to choose among them.
_ENOUGH_ROWS = 2000


def _fit_target(
    objective: Objective, rows: Rows, target: int, folds: Sequence[Any], n_threads: int
) -> list[np.ndarray]:
    """Return coefficients for each fold: a mask of rows to hold out, other rows, or None."""
    likelihood = objective.likelihood
    k = len(objective.null) if likelihood.is_multinomial else 1
    # The penalty is that of the network's own units.
    strength = 1 / (objective.unit[target] * objective.scale[target] ** 2 * rows.n_rows)
    strength *= 0.25 if likelihood.family.name in ("binomial", "multinomial") else 1.0

    def penalty(prior_rows: float) -> Penalty:
        return Penalty.of_ridge(strength * prior_rows, rows.design.n_columns)

    def pose(fold: Any, start: np.ndarray | None = None) -> Solver:
        own = rows.take(np.flatnonzero(~fold)) if isinstance(fold, np.ndarray) else rows
        return Solver(own, likelihood, k, tol=1e-3, max_iter=30, start=start)

    def score(solver: Solver, held: Rows, prior_rows: float) -> tuple[np.ndarray, float]:
        solution = solver.solve(penalty(prior_rows))
        eta = held.design.predict(solution.coef, held.offset, 1)[0]
        losses = solution.likelihood.loss(held.y, eta)
        return solution.coef, float(np.sum(losses * (1 if held.weight is None else held.weight)))

    if folds[0] is None:
        return [pose(None).solve(penalty(_DEFAULT_PRIOR_ROWS)).coef] * len(folds)
    judges: list[tuple[Solver, Rows]] = []
    for fold in folds:
        if sum(held.n_rows for _, held in judges) < _ENOUGH_ROWS and not (
            judges and fold is folds[0]
        ):
            judges.append(
                (pose(fold), fold if isinstance(fold, Rows) else rows.take(fold.nonzero()[0]))
            )
    threads = n_threads if rows.n_rows * rows.design.n_columns * k > 100_000 else 1
    best, chosen, coefs = np.inf, 0.0, []
    for prior_rows in _PRIOR_ROWS[_PRIOR_ROWS < 10 * rows.n_rows]:
        scored = parallel_map(lambda pair, own=prior_rows: score(*pair, own), judges, threads)  # type: ignore[misc]
        loss = sum(own for _, own in scored)
        if coefs and not loss < best:
            break
        gain, best, chosen, coefs = best - loss, loss, prior_rows, [coef for coef, _ in scored]
        if gain < 1e-4 * abs(loss) and prior_rows < 100:
            break
    if isinstance(folds[0], Rows):
        return coefs * len(folds)
    return coefs + parallel_map(
        lambda fold: pose(fold, coefs[0]).solve(penalty(chosen)).coef, folds[len(coefs) :], threads
    )


def fit_skips(
    objective: Objective, examples: Examples, design: Design, held: Sequence[Any],
    validation: tuple[Examples, Design] | None, n_threads: int,
) -> list[np.ndarray]:  # fmt: skip
    """Return each member's coefficients (inputs x k, the intercept first), from its own rows."""
    by_target = []
    for target in range(examples.y.shape[1]):
        folds = (
            held if validation is None else [validation[0].rows(validation[1], target)] * len(held)
        )
        by_target.append(
            _fit_target(objective, examples.rows(design, target), target, folds, n_threads)
        )
    return [np.hstack(coefs) for coefs in zip(*by_target, strict=True)]
