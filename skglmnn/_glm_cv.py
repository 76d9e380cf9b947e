"""The GLM estimators that choose their penalty by cross-validation."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, indexable

from ._glm_base import BaseGLM
from ._glm_docs import with_shared_docs
from ._glm_tasks import ClassificationMixin, RegressionMixin
from ._input import open_source, read_training
from ._input.targets import read_target, read_weights
from ._numba.threads import checkpoint, parallel_map
from ._parameters import check_flag, check_number
from ._path import choose_alphas, follow_path
from ._penalties import PenaltyShape
from ._solvers import Rows, Solution
from ._solvers.problem import least_squares_loss
from ._task import Task

Scorer = Callable[[Solution], float]


def _times_taken(rows: np.ndarray, weight: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Express a fold as weights, so that X is never copied."""
    counts = np.bincount(np.arange(n_rows)[rows], minlength=n_rows).astype(np.float64)
    return counts if weight is None else counts * weight


class _ChosenPenalty(BaseGLM):
    alphas: Any
    alpha_min_ratio: float | None
    l1_ratio: Any
    cv: Any
    scoring: Any
    one_standard_error: bool
    alpha_: float
    l1_ratio_: float

    def _strength(self) -> tuple[float, float]:
        return self.alpha_, self.l1_ratio_

    def _deviance_scorer(self, task: Task, X: Any, y: np.ndarray, weight: np.ndarray) -> Scorer:
        schema, plain = task.coefficients.schema, copy.copy(self)
        plain.class_weight = None
        if task.classes is not None:
            # A class that the fold never saw would make every alpha equally and infinitely bad.
            weight = weight * np.isin(y, task.classes)
        if not weight.any():
            return lambda solution: np.nan
        held = read_training(
            plain, X, y, weight, classify=is_classifier(self), schema=schema, classes=task.classes,
            warn_unseen=False,
        )  # fmt: skip
        rows = Rows(schema.design(held.table), held.y, held.weight, held.table.offset)
        likelihood, to_slots = task.likelihood, task.coefficients.to_slots
        if likelihood.is_quadratic and rows.design.n_slots**2 < min(rows.n_rows, 10**5) * 20:
            loss = least_squares_loss(rows, likelihood)
            return lambda solution: -2 * loss(to_slots(solution.coef))
        return lambda solution: -2 * rows.mean_loss(solution.likelihood, to_slots(solution.coef), 1)

    def _given_scorer(self, task: Task, X: Any, y: np.ndarray, weight: Any, test: Any) -> Scorer:
        from sklearn.metrics import check_scoring  # slow to import

        scorer, model = check_scoring(self, self.scoring), copy.copy(self)
        data, options = (_safe_indexing(X, test), y[test]), {}
        parameters = inspect.signature(scorer).parameters
        if weight is not None and "sample_weight" in parameters:
            options["sample_weight"] = weight[test]

        def score(solution: Solution) -> float:
            model._set_solution(task, solution)
            return scorer(model, *data, **options)

        return score

    def _score_paths(
        self, X: Any, y: np.ndarray, weight: Any, folds: list[Any], l1_ratios: np.ndarray,
        alphas: np.ndarray, is_large: bool,
    ) -> np.ndarray:  # fmt: skip
        scores = np.empty((*alphas.shape, len(folds)))
        bar = self._progress_bar(total=scores.size, unit="fit") if self.verbose else None
        # Threads take whole folds, and share out the sweeps of those left over. On little data
        # they would only wait for each other's Python.
        n_threads = self._threads if is_large else 1
        n_whole = len(folds) // n_threads * n_threads

        def score_fold(fold: int) -> None:
            train, test = folds[fold]
            task = self._read_task(X, y, _times_taken(train, weight, len(y)), penalised=True)
            if self.scoring is None:
                scorer = self._deviance_scorer(task, X, y, _times_taken(test, weight, len(y)))
            else:
                scorer = self._given_scorer(task, X, y, weight, test)
            shape, options = (
                PenaltyShape(self, task.coefficients, task.rows),
                self._solver_options(),
            )
            if fold < n_whole:
                options["n_threads"] = 1
            for row, l1_ratio in enumerate(l1_ratios):
                for index, solution in follow_path(task, shape, alphas[row], l1_ratio, options):
                    checkpoint()
                    scores[row, index, fold] = scorer(solution)
                    if bar is not None:
                        bar.update()

        try:
            parallel_map(score_fold, range(len(folds)), n_threads)
        finally:
            if bar is not None:
                bar.close()
        return scores

    def _choose(self, scores: np.ndarray, alphas: np.ndarray) -> tuple[int, int]:
        """Return the row and column of the chosen alpha. Folds without any score are left out."""
        scores = scores[..., ~np.isnan(scores).all(axis=(0, 1))]
        with np.errstate(invalid="ignore"):
            means = scores.sum(axis=2) / scores.shape[2]
        if not (means > -np.inf).any():
            raise ValueError("No alpha has a finite held-out score. Check scoring and cv.")
        row, column = np.unravel_index(np.nanargmax(means), means.shape)
        if self.one_standard_error and scores.shape[2] > 1:
            error = scores[row, column].std(ddof=1) / np.sqrt(scores.shape[2])
            column = np.where(means[row] >= means[row, column] - error, alphas[row], -1).argmax()
        return int(row), int(column)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty, and fit all rows with it.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The columns, with any offset or exposure among them.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights. A row of weight zero counts as absent.
        groups : array-like of shape (n_samples,), default=None
            The rows' groups, for a splitter that takes them.

        Returns
        -------
        self
            The fitted estimator.
        """
        from sklearn.model_selection import check_cv  # slow to import

        check_flag("one_standard_error", self.one_standard_error)
        l1_ratios = list(self.l1_ratio) if np.iterable(self.l1_ratio) else [self.l1_ratio]
        for l1_ratio in l1_ratios or [None]:
            check_number("l1_ratio", l1_ratio, 0, 1)
        n_rows = open_source(X).n_rows
        y, weight = read_target(y, n_rows), read_weights(sample_weight, n_rows)
        task = self._read_task(X, y, weight, penalised=True)
        shape, options = PenaltyShape(self, task.coefficients, task.rows), self._solver_options()
        grid = self.alphas, self.alpha_min_ratio, task, shape
        alphas = np.array([choose_alphas(*grid, l1_ratio, options) for l1_ratio in l1_ratios])
        (X,), ratios = indexable(X), np.array(l1_ratios, dtype=np.float64)
        folds = list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups))
        is_large = n_rows * task.rows.design.row_work(task.k) > 1e6
        scores = self._score_paths(X, y, weight, folds, ratios, alphas, is_large)
        row, column = self._choose(scores, alphas)
        alpha, l1_ratio = float(alphas[row, column]), float(ratios[row])
        self._fit_task(
            task, shape.at(alpha, l1_ratio), alpha_=alpha, l1_ratio_=l1_ratio, l1_ratios_=ratios,
            alphas_=alphas, cv_scores_=scores,
        )  # fmt: skip
        return self


@with_shared_docs
class GLMRegressorCV(RegressionMixin, _ChosenPenalty):
    """A :class:`GLMRegressor` whose penalty is chosen by cross-validation.

    By default it is the lasso on standardised columns, as in glmnet.

    Parameters
    ----------
    {family}
    {search}
    {shared}

    Attributes
    ----------
    {chosen}
    {quantity_coef}
    {fitted}
    """

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = "auto",
        alphas: Any = 100,
        alpha_min_ratio: float | None = None,
        l1_ratio: Any = 1.0,
        standardize: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        one_standard_error: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        offset: str | int | None = None,
        exposure: str | int | None = None,
        categorical_features: Any = "from_dtype",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())


@with_shared_docs
class GLMClassifierCV(ClassificationMixin, _ChosenPenalty):
    """A :class:`GLMClassifier` whose penalty is chosen by cross-validation.

    By default it is the lasso on standardised columns, as in glmnet.

    Parameters
    ----------
    {classes}
    {search}
    {shared}

    Attributes
    ----------
    {chosen}
    {class_coef}
    {fitted}
    """

    def __init__(
        self,
        *,
        link: Any = "auto",
        class_weight: Any = None,
        alphas: Any = 100,
        alpha_min_ratio: float | None = None,
        l1_ratio: Any = 1.0,
        standardize: bool = True,
        cv: Any = 5,
        scoring: Any = None,
        one_standard_error: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        offset: str | int | None = None,
        exposure: str | int | None = None,
        categorical_features: Any = "from_dtype",
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())
