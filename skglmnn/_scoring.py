"""`score` for the GLMs and the network, from sums that add across partitions."""

from typing import Any

import numpy as np

from ._design import Design
from ._input.targets import finite_range, read_target, read_weights
from ._solvers import Penalty, Rows, solve
from .families import Tobit
from .families._likelihood import Likelihood

_INTERCEPT = np.zeros(1, dtype=np.int64)


def _label_kind(labels: np.ndarray) -> str | None:
    """Return "number" or "text" for labels that are plainly classes of that kind."""
    kind = labels.dtype.kind
    if kind in "biu" or (
        kind == "f" and np.isfinite(labels).all() and (np.rint(labels) == labels).all()
    ):
        return "number"
    is_text = kind == "U" or (kind == "O" and set(map(type, labels.tolist())) == {str})
    return "text" if is_text else None


def accuracy(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
    """Return the weighted share of right classes."""
    given = read_target(y, len(predicted), multi_output=predicted.ndim > 1)
    kind = _label_kind(predicted[:1]) if predicted.ndim == 1 else None
    if kind is None or _label_kind(given) != kind:
        from sklearn.metrics import accuracy_score  # slow to import

        # Only other labels can be of a wrong kind, which scikit-learn takes long to check.
        return float(accuracy_score(given, predicted, sample_weight=sample_weight))
    return float(np.average(given == predicted, weights=read_weights(sample_weight, len(given))))


def _squared_errors(
    rows: Rows, likelihood: Likelihood, coef: np.ndarray, mean: float
) -> np.ndarray:
    fitted = likelihood.mean(rows.design.predict(coef, rows.offset, 1)[0])[:, 0]
    errors = np.square([rows.y - fitted, rows.y - mean])
    return (errors * rows.weights(1.0).T).sum(axis=1)


def explained(
    likelihood: Likelihood, rows: Any, coef: np.ndarray, y_range: tuple[float, float],
    n_threads: int = 1, null_rows: Any = None,
) -> float:  # fmt: skip
    """Return the share of deviance that coef explains; for Tobit, R² of the mean.

    The null model has an intercept and the offset of `null_rows`, which default to `rows`.
    """
    likelihood, null_rows = Likelihood(likelihood.family, likelihood.link), null_rows or rows
    likelihood.check_support(*y_range)
    mean = rows.target_sums(1, False)[0] / rows.total_weight
    is_constant = y_range[0] == y_range[1]
    if isinstance(likelihood.family, Tobit):
        loss, null = rows.add_up(_squared_errors, likelihood, coef, mean)
        null *= not is_constant
    else:
        loss, null = rows.mean_loss(likelihood, coef, n_threads), 0.0
        narrow = null_rows.select(_INTERCEPT)
        if null_rows.has_offset and mean not in likelihood.family.support[:2]:
            null = solve(narrow, likelihood, Penalty(np.zeros(1)), n_threads=n_threads).loss
        elif not is_constant:
            null = narrow.mean_loss(
                likelihood, np.full((1, 1), likelihood.link.link(mean)), n_threads
            )
    # As in scikit-learn, a y that the null model meets scores one if it is met, or else zero.
    return float(1 - loss / null) if null > 0 else float(loss <= 0)


def regression_score(
    likelihood: Likelihood,
    y: np.ndarray,
    eta: np.ndarray,
    weight: Any,
    offset: Any,
    n_threads: int = 1,
) -> float:
    """Return `explained` for one target whose eta is known."""
    y, eta = (np.ascontiguousarray(values, dtype=np.float64) for values in (y, eta))
    rows, null_rows = (Rows(Design(len(y)), y, weight, given) for given in (eta, offset))
    return explained(likelihood, rows, np.zeros((1, 1)), finite_range(y, "y"), n_threads, null_rows)
