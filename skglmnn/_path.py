"""Regularisation paths: one fit for each alpha, each started from the one before."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from ._parameters import check_integer, check_number
from ._penalties import PenaltyShape
from ._solvers import Penalty, Solution, Solver
from ._task import Task

# The share of lasso that a ridge is taken to have, as no alpha makes its coefficients zero.
_RIDGE_AS_LASSO = 1e-3


@dataclass(frozen=True)
class RegularizationPath:
    """The coefficients of a GLM for a sequence of alphas.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        The strengths of the penalty.
    coefs : ndarray or sparse array of shape (n_alphas, n_coefs), or (n_alphas, n_classes, n_coefs)
        The coefficients; the second shape is for more than two classes. Sparse where X is.
    intercepts : ndarray of shape (n_alphas,), or (n_alphas, n_classes)
        The intercepts.
    coef_names : ndarray of shape (n_coefs,)
        The name of each coefficient.
    """

    alphas: np.ndarray
    coefs: Any
    intercepts: np.ndarray
    coef_names: np.ndarray


def largest_alpha(
    task: Task, shape: PenaltyShape, l1_ratio: float, options: dict[str, Any]
) -> float:
    """Return the least alpha at which every penalised coefficient is zero, or at its bound."""
    (lower, upper), held = shape.bounds, shape.lasso > 0
    rest = np.clip(0.0, lower, upper)
    columns = np.flatnonzero(~held | (rest != 0))
    nothing = np.zeros(len(columns))
    penalty = Penalty(nothing)
    if shape.is_bounded:
        limits = np.where(held, rest, lower)[columns], np.where(held, rest, upper)[columns]
        penalty = Penalty(nothing, nothing, *limits)
    exact = {**options, "tol": 1e-13, "max_iter": 1000, "method": "auto"}
    null = Solver(task.rows.select(columns), task.likelihood, task.k, **exact).solve(penalty)
    rows = (
        task.rows.centred(task.rows.design.suggest_centre())
        if options["fit_intercept"]
        else task.rows
    )
    coef = np.zeros((len(held), task.k))
    coef[columns] = null.coef
    coef[0] += np.einsum("j,jk->k", rows.design.shifts(), coef)
    gradient = rows.sweep(
        null.likelihood, coef, None, 1 / rows.total_weight, options["n_threads"]
    ).gradient
    if not np.isfinite(gradient).all():
        task.refuse_non_finite()
    allowed = np.where(gradient < 0, (upper > rest)[:, None], (lower < rest)[:, None])
    urges = (np.abs(gradient) * allowed).max(axis=1)[held] / shape.lasso[held]
    # The last factor keeps rounding from freeing a coefficient at the first alpha.
    return float(urges.max(initial=0.0)) / (l1_ratio or _RIDGE_AS_LASSO) * (1 + 1e-10)


def choose_alphas(
    alphas: Any, min_ratio: Any, task: Task, shape: PenaltyShape, l1_ratio: float,
    options: dict[str, Any],
) -> np.ndarray:  # fmt: skip
    """Check given alphas, or lay out a number of them evenly on the log scale."""
    if not isinstance(alphas, Integral):
        given = np.array(alphas, dtype=np.float64)
        if given.ndim != 1 or not len(given) or not 0 <= given.min() <= given.max() < np.inf:
            raise ValueError(
                "alphas must be a count, or a list of finite numbers of at least zero."
            )
        return given
    check_integer("alphas", alphas)
    if min_ratio is None:
        is_wide = task.rows.n_rows < task.coefficients.size - 1
        min_ratio = (1e-2 if is_wide else 1e-4) * (1 if l1_ratio else _RIDGE_AS_LASSO)
    check_number("alpha_min_ratio", min_ratio, 0, 1, ends="(]")
    top = largest_alpha(task, shape, l1_ratio, options) or 1.0
    return top * np.geomspace(1, min_ratio, int(alphas))


def follow_path(
    task: Task, shape: PenaltyShape, alphas: np.ndarray, l1_ratio: float, options: dict[str, Any]
) -> Iterator[tuple[int, Solution]]:
    """Yield each alpha's index and solution, from the strongest penalty to the weakest."""
    solver, order = None, np.argsort(-alphas, kind="stable")
    if task.likelihood.is_quadratic and len(alphas) > 2:
        traced = Solver(task.rows, task.likelihood, **options).trace(
            shape.at(1.0, l1_ratio), alphas[order]
        )
        yield from zip(order.tolist(), traced, strict=False)
        if not len(order := order[len(traced) :]):
            return
    # Least squares moves in step with alpha, and other losses more nearly with its log.
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.diff(alphas[order] if task.likelihood.is_quadratic else np.log(alphas[order]))
        strides = np.append([0.0, 0.0], steps[1:] / steps[:-1])
    for index, stride in zip(order.tolist(), np.where(strides < 3, strides, 0.0), strict=False):
        if solver is None or alphas[index] == 0:
            solver = Solver(task.rows, task.likelihood, task.k, many=len(alphas) > 2, **options)
            if len(alphas) > 1 and alphas[index] * l1_ratio > 0:
                # Settling the free columns first keeps their error from freeing the others.
                task.solve(solver, shape.at(1e6 * alphas[index], l1_ratio), settle=True)
        yield index, task.solve(solver, shape.at(alphas[index], l1_ratio), stride=stride)


def gather_path(
    task: Task, alphas: np.ndarray, solutions: Iterator[tuple[int, Solution]]
) -> RegularizationPath:
    """Stack the solutions, holding only their non-zeros where X is sparse."""
    is_sparse, intercepts = task.rows.design.is_sparse, np.empty((len(alphas), task.k))
    lines: list[Any] = [None] * len(alphas)
    for index, solution in solutions:
        intercepts[index], line = solution.coef[0], solution.coef[1:].T.ravel()
        lines[index] = (line[kept := np.flatnonzero(line)], kept) if is_sparse else line
    if is_sparse:
        starts = np.cumsum([0, *(len(kept) for _, kept in lines)])
        parts = *map(np.concatenate, zip(*lines, strict=True)), starts
        coefs: Any = sp.csr_array(parts, shape=(len(alphas), len(line)))
    else:
        coefs = np.array(lines)
    if task.k > 1:
        coefs = (coefs.tocoo() if is_sparse else coefs).reshape(len(alphas), task.k, -1)
    intercepts = intercepts if task.k > 1 else intercepts[:, 0]
    return RegularizationPath(alphas, coefs, intercepts, task.coefficients.names[1:])
