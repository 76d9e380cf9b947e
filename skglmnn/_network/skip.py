"""The linear skip: a ridge GLM on the inputs, whose penalty is chosen on the held-out rows."""

from typing import Any, NamedTuple

import numpy as np

from .._design import Design
from .._solvers import Penalty, Rows, Solver
from ..families._likelihood import Likelihood
from .objective import Examples, Objective, solvable

# Penalties, as numbers of rows that the prior is worth
_PRIOR_ROWS = 3000.0 / 3.0 ** np.arange(12)
_DEFAULT_PRIOR_ROWS = 1.0
# This many held-out rows are enough to choose among them.
_ENOUGH_ROWS = 2000
_FEW_ROWS = 500
_SHARES = np.linspace(0, 1, 21)


class Fold(NamedTuple):
    """The numbers of the rows to train on (None for all), and other rows to validate on."""

    kept: np.ndarray | None
    examples: Examples
    design: Design
    held: np.ndarray


class _Ridge:
    """Ridge GLMs of one target."""

    def __init__(self, objective: Objective, examples: Examples, design: Design, target: int):
        self.likelihood, self.target = objective.likelihood, target
        self.rows = examples.rows(design, target)
        self.k = len(objective.null) if self.likelihood.is_multinomial else 1
        self.strength = 1 / (objective.unit[target] * objective.scale[target] ** 2 * design.n_rows)
        self.prior_rows = _DEFAULT_PRIOR_ROWS
        #: The coefficients of the folds that chose the penalty.
        self.coefs: list[np.ndarray] = []

    def _solver(self, kept: np.ndarray | None, **options: Any) -> Solver:
        rows = solvable(self.rows if kept is None else self.rows.take(kept), self.likelihood)
        return Solver(rows, self.likelihood, self.k, tol=1e-3, max_iter=30, **options)

    def _penalty(self, prior_rows: float) -> Penalty:
        return Penalty.of_ridge(self.strength * prior_rows, self.rows.design.n_columns)

    def choose_penalty(self, folds: list[Fold], n_threads: int) -> None:
        """Weaken the penalty for as long as the held-out loss falls."""
        solvers = [self._solver(fold.kept, n_threads=n_threads) for fold in folds]
        held = [fold.examples.rows(fold.design, self.target).take(fold.held) for fold in folds]

        def loss(likelihood: Likelihood, coef: np.ndarray, rows: Rows) -> float:
            losses = likelihood.loss(rows.y, rows.design.predict(coef, rows.offset, 1)[0])
            return float(np.sum(losses if rows.weight is None else losses * rows.weight))

        best = np.inf
        for prior_rows in _PRIOR_ROWS[10 * self.rows.n_rows > _PRIOR_ROWS]:
            fits = [solver.solve(self._penalty(prior_rows)) for solver in solvers]
            total = sum(
                loss(f.likelihood, f.coef, rows) for f, rows in zip(fits, held, strict=True)
            )
            if self.coefs and not total < best:
                # One rise may be noise.
                if prior_rows < min(self.prior_rows / 5, 30):
                    break
                continue
            gain, best = best - total, total
            self.prior_rows, self.coefs = prior_rows, [fit.coef for fit in fits]
            if gain < 1e-4 * abs(total) and prior_rows < 30:
                break

    def fit(self, kept: np.ndarray | None, n_threads: int) -> np.ndarray:
        """Return the coefficients for some rows, at the chosen penalty."""
        start = self.coefs[0] if self.coefs else None
        solver = self._solver(kept, start=start, n_threads=n_threads)
        return solver.solve(self._penalty(self.prior_rows)).coef


class Skip:
    """Ridge GLMs of all targets. Coefficients are inputs x k, with the intercept first."""

    def __init__(
        self, objective: Objective, examples: Examples, design: Design, folds: list[Fold],
        n_threads: int,
    ) -> None:  # fmt: skip
        counts = np.cumsum([0] + [len(fold.held) for fold in folds])
        self.folds = [fold for fold, n in zip(folds, counts, strict=False) if n < _ENOUGH_ROWS]
        self.n_threads = n_threads
        self.ridges = [_Ridge(objective, examples, design, j) for j in range(examples.y.shape[1])]
        for ridge in self.ridges if folds else ():
            ridge.choose_penalty(self.folds, n_threads)

    def fit(self, kept: np.ndarray | None) -> np.ndarray:
        """Return the coefficients for some training rows, or for all."""
        return np.hstack([ridge.fit(kept, self.n_threads) for ridge in self.ridges])

    def held_out(self, number: int) -> np.ndarray:
        """Return eta of a fold's held-out rows, from the GLM that did not see them."""
        _, examples, design, held = self.folds[number]
        coef = np.hstack([ridge.coefs[number] for ridge in self.ridges])
        eta = design.take(held).multiply(coef)
        return eta if examples.offset is None else eta + examples.offset[held, None]


def choose_share(
    objective: Objective, y: np.ndarray, linear: np.ndarray, learned: np.ndarray, weight: Any
) -> float:
    """Return the GLM's share in the blend of two etas that suits held-out rows best.

    A GLM is the safer model on few rows, and the riskier where a column has wild values.
    """
    weight = 1.0 if weight is None else weight
    losses = [objective.losses(y, s * linear + (1 - s) * learned) * weight for s in _SHARES]
    best = int(np.argmin(np.mean(losses, axis=1)))
    if len(y) > _FEW_ROWS:
        return float(_SHARES[best]) if _SHARES[best] > 0.5 else 0.0
    # The largest share within one and a half standard errors of the best
    with np.errstate(invalid="ignore"):
        gaps = np.array(losses[best:]) - losses[best]
        is_close = gaps.mean(axis=1) <= 1.5 * gaps.std(axis=1) / len(y) ** 0.5
    return float(_SHARES[best + np.flatnonzero(is_close).max(initial=0)])
