"""The output layer: a GLM on the members' features, its totals, and its dispersion."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._coefficients import CoefficientMap
from .._design import DenseColumns, Design
from .._glm import GLMClassifier, GLMRegressor
from .._input import Schema
from .._solvers import Penalty, Rows, solve
from .._solvers.cholesky import Factor
from ..families._likelihood import Likelihood
from .objective import Examples, Objective, solvable
from .serving import Network

# The refit's ridge, for each feature, in units of the curvature along it. Few rows add to it.
_RIDGE, _FEW_ROWS = 1.0, 3000
# Under these links, as under any log link, an intercept can make the totals match.
_CANONICAL = {
    ("gaussian", "identity"), ("binomial", "logit"), ("multinomial", "logit"), ("gamma", "inverse"),
    ("inverse_gaussian", "inverse_squared"),
}  # fmt: skip
#: The most features, over all rows, that are held at once.
MOST_CELLS = 2**26
#: y (rows x targets), eta (rows x k), and the weights or None.
Predicted = tuple[np.ndarray, np.ndarray, Any]


def blend(network: Network, objective: Objective, skip_share: float | None = None) -> np.ndarray:
    """Return the output layer (features x k, the intercept first) that averages members' etas.

    The members were trained on top of the skip, unless it has a share of its own beside them.
    """
    members, share = network.members, 1 - (skip_share or 0)
    scale = share * objective.scale / len(members)
    lasts = [member["coefs"][-1] * scale for member in members]
    intercept = sum(member["intercepts"][-1] * scale for member in members)
    if network.skip is None or skip_share is not None:
        intercept = intercept + share * objective.null
    if network.shape.is_glm:
        return np.vstack([intercept, sum(lasts)])
    rows = [intercept, np.vstack(lasts) / network.feature_scales[:, None]]
    if network.skip is not None:
        rows.append(np.eye(network.shape.k) * (1 if skip_share is None else skip_share))
    return np.vstack(rows)


def _solve_targets(
    likelihood: Likelihood, examples: Examples, design: Design, start: np.ndarray,
    penalty: Callable[[int, np.ndarray], Penalty], **options: Any,
) -> np.ndarray:  # fmt: skip
    """Fit a GLM to each target, with the penalty for its number and its share of `start`."""
    return np.hstack(
        [
            solve(
                solvable(examples.rows(design, target), likelihood), likelihood,
                penalty(target, own), own.shape[1], start=own, **options,
            ).coef
            for target, own in enumerate(map(np.copy, np.hsplit(start, examples.y.shape[1])))
        ]
    )  # fmt: skip


def refit(
    objective: Objective, likelihood: Likelihood, examples: Examples, features: np.ndarray,
    blended: np.ndarray, n_threads: int,
) -> np.ndarray:  # fmt: skip
    """Refit the output layer with a ridge that shrinks towards the blend.

    The features were learned on these rows and flatter them, so the ridge is strong.
    """
    variances = features[:: 1 + len(features) // 2000].var(axis=0, dtype=np.float64)
    variances = np.append(0.0, np.where(variances > 0, variances, 1.0))
    curvatures = 1 / (objective.unit * objective.scale**2)

    def penalty(target: int, centre: np.ndarray) -> Penalty:
        strength = _RIDGE * (1 + _FEW_ROWS / len(features)) * features.shape[1] * curvatures[target]
        return Penalty(strength * variances, centre=np.ascontiguousarray(centre))

    design = Design(len(features), DenseColumns(features))
    options = {"tol": 1e-3, "max_iter": 10, "n_threads": n_threads}
    return _solve_targets(likelihood, examples, design, blended, penalty, **options)


def fit_glm(
    likelihood: Likelihood, examples: Examples, design: Design, start: np.ndarray, l1: float,
    l2: float, n_threads: int,
) -> np.ndarray:  # fmt: skip
    """Take a network without layers the rest of the way to the GLM's optimum."""
    ones = np.append(0.0, np.ones(design.n_columns - 1))
    ends = np.full(len(ones), np.inf)
    penalty = Penalty(l2 * ones, l1 * ones, -ends, ends) if l1 else Penalty(l2 * ones)
    return _solve_targets(
        likelihood, examples, design, start, lambda *_: penalty, n_threads=n_threads
    )


def total_sums(likelihood: Likelihood, predicted: Predicted, change: Any) -> list[Any]:
    """Return the observed and predicted totals after a change of eta, and the latter's slope."""
    (y, eta, weight), link = predicted, likelihood.link
    weight, mean = np.ones(len(y)) if weight is None else weight, likelihood.mean(eta + change)
    expected = np.einsum("i,ij", weight, mean)
    if likelihood.is_multinomial:
        observed = np.bincount(y[:, 0].astype(np.intp), weight, minlength=eta.shape[1])
        return [observed, expected, np.diag(expected) - (mean * weight[:, None]).T @ mean]
    slopes = mean - mean**2 if link.name == "logit" else link.inverse(eta + change)[1]
    slope = np.einsum("i,ij", weight, np.broadcast_to(slopes, mean.shape))
    return [np.einsum("i,ij", weight, y), expected, slope]


def match_totals(likelihood: Likelihood, sums_after: Callable[[Any], list[Any]]) -> Any:
    """Return the change of the intercept after which predicted totals are the observed ones."""
    link, change = likelihood.link.name, 0.0
    if link != "log" and (likelihood.family._equivalent().name, link) not in _CANONICAL:
        return change
    for _ in range(20):
        with np.errstate(all="ignore"):
            observed, expected, slope = sums_after(change)
            if likelihood.is_multinomial:
                step = np.linalg.lstsq(slope, observed - expected, rcond=1e-9)[0]
            else:
                step = (
                    np.log(observed / expected) if link == "log" else (observed - expected) / slope
                )
        step = np.nan_to_num(step, posinf=0, neginf=0)
        change = change + (step.clip(-1, 1) if link == "logit" else step)
        # The error after a Newton step is about the square of that before.
        is_close = np.all(np.abs(observed - expected) < 1e-4 * np.abs(observed))
        if is_close or link in ("identity", "log") or not step.any():
            break
    return change


def estimate_extra(likelihood: Likelihood, predicted: Predicted, inflation: float) -> Likelihood:
    """Return the likelihood with the theta or sigma that suits some rows best."""
    if not likelihood.estimates_extra:
        return likelihood
    y, eta, weight = predicted
    weight = None if weight is None else np.repeat(weight, y.shape[1])
    usable = np.isfinite(likelihood.loss(y, eta)).ravel()
    rows = Rows(Design(y.size), y.ravel(), weight, eta.ravel()).take(np.flatnonzero(usable))
    if rows.y.min() < rows.y.max():
        options: dict[str, Any] = {"fit_intercept": False, "tol": 1e-4, "max_iter": 30}
        likelihood = solve(rows, likelihood, Penalty(np.zeros(1)), **options).likelihood
    if sigma := getattr(likelihood.family, "sigma", None):
        likelihood = likelihood.with_extra(np.log(sigma) + np.log(inflation) / 2)
    return Likelihood(likelihood.family, likelihood.link)


def pearson_dispersion(likelihood: Likelihood, predicted: Predicted, factor: float) -> np.ndarray:
    """Return `factor` times each target's weighted mean squared Pearson residual.

    A family without a dispersion has one, and Tobit the square of its sigma.
    """
    (y, eta, weight), family = predicted, likelihood.family
    if not family.has_dispersion:
        return np.full(y.shape[1], getattr(family, "sigma", 1.0) ** 2)
    mean = likelihood.mean(eta)
    with np.errstate(all="ignore"):
        squares = (y - mean) ** 2 / family.variance(mean)
    # A held-out row may fall outside the link's domain.
    usable = np.isfinite(squares) & (squares >= 0)
    weights = usable * (1.0 if weight is None else weight[:, None])
    return factor * (np.where(usable, squares, 0) * weights).sum(0) / weights.sum(0).clip(1e-300)


def leverage(features: np.ndarray, n_threads: int) -> float:
    """Return the rows' total leverage in a GLM on the features."""
    sample = features[:: 1 + len(features) // (2000 + 4 * features.shape[1])].astype(np.float64)
    sample = sample - sample.mean(axis=0)
    sample /= np.maximum(np.sqrt(np.einsum("ij,ij->j", sample, sample)), 1e-300)
    tall = sample if len(sample) > sample.shape[1] else sample.T
    # That is their rank. LAPACK would wake the BLAS threads, which then spin against ours.
    gram = Design(len(tall), DenseColumns(tall)).gram(np.ones(len(tall)), n_threads)[1:, 1:].copy()
    size = len(gram)
    factor = Factor.of_hessian(gram, np.zeros(size), gram.diagonal() < 1e-6, 1e-6, True)
    return 1.0 + np.count_nonzero((factor.pivots > 1e-6) & (factor.scale > 0))


def build_output_layer(
    schema: Schema, likelihood: Likelihood, coef: np.ndarray, classes: Any, dispersion: np.ndarray,
    n_threads: int | None,
) -> Any:  # fmt: skip
    """Return a fitted GLM for each target, which takes the offset and exposure as last columns."""
    roles = [role for role in ("offset", "exposure") if getattr(schema, role) is not None]
    columns = {role: len(coef) - 1 + position for position, role in enumerate(roles)}
    coefficients = CoefficientMap(Schema(len(coef) - 1 + len(roles), None, [], **columns), [])
    settings: dict[str, Any] = {"link": likelihood.link, "n_threads": n_threads, **columns}
    glms = []
    for own, own_dispersion in zip(np.hsplit(coef, len(dispersion)), dispersion, strict=True):
        glm = (
            GLMRegressor(likelihood.family, **settings)
            if classes is None
            else GLMClassifier(**settings)
        )
        labels = np.arange(2) if classes is not None and len(dispersion) > 1 else classes
        glm._set_coefficients(
            coefficients, likelihood, own, labels, dispersion_=float(own_dispersion)
        )
        glms.append(glm)
    return glms if len(glms) > 1 else glms[0]


def output_coefficients(output_layer: Any) -> np.ndarray:
    """Undo `build_output_layer`."""
    glms = output_layer if isinstance(output_layer, list) else [output_layer]
    return np.hstack([glm._stacked_coef() for glm in glms])
