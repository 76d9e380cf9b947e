"""The GLM estimators with a given penalty."""

from typing import Any, Self

import numpy as np

from ._glm_base import BaseGLM
from ._glm_docs import with_shared_docs
from ._glm_tasks import ClassificationMixin, RegressionMixin
from ._parameters import check_flag, check_number
from ._path import RegularizationPath, choose_alphas, follow_path, gather_path
from ._penalties import PenaltyShape
from ._task import Task


class _GivenPenalty(BaseGLM):
    alpha: float
    l1_ratio: float
    warm_start: bool

    def _strength(self) -> tuple[float, float]:
        return self.alpha, self.l1_ratio

    def _warm_coef(self, task: Task) -> np.ndarray | None:
        check_flag("warm_start", self.warm_start)
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        coef = self._stacked_coef()
        return coef if coef.shape == (task.coefficients.size, task.k) else None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (n_samples, n_features)
            The columns, with any offset or exposure among them.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights. A row of weight zero counts as absent.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_number("alpha", self.alpha)
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        task = self._read_task(X, y, sample_weight, self.alpha > 0)
        penalty = PenaltyShape(self, task.coefficients, task.rows).at(*self._strength())
        self._fit_task(task, penalty, self._warm_coef(task))
        return self

    def path(
        self, X: Any, y: Any, alphas: Any = 100, sample_weight: Any = None, *,
        alpha_min_ratio: float | None = None,
    ) -> RegularizationPath:  # fmt: skip
        """Fit a sequence of alphas, with this estimator's other parameters. It stays unfitted.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (n_samples, n_features)
            The columns.
        y : array-like of shape (n_samples,)
            The target.
        alphas : int or array-like, default=100
            The alphas, or how many to lay out evenly on the log scale, down from the least that
            zeroes every penalised coefficient (for ridge, as if `l1_ratio` were 1e-3).
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.
        alpha_min_ratio : float, default=None
            The last alpha laid out, over the first. None is 1e-4, or 1e-2 with more coefficients
            than rows; for ridge, a thousandth of that.

        Returns
        -------
        RegularizationPath
            The alphas, with the coefficients and intercepts at each.
        """
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        task = self._read_task(X, y, sample_weight, penalised=True)
        shape, options = PenaltyShape(self, task.coefficients, task.rows), self._solver_options()
        alphas = choose_alphas(alphas, alpha_min_ratio, task, shape, self.l1_ratio, options)
        solutions = follow_path(task, shape, alphas, self.l1_ratio, options)
        if self.verbose:
            solutions = iter(self._progress_bar(solutions, total=len(alphas), unit="alpha"))
        return gather_path(task, alphas, solutions)


@with_shared_docs
class GLMRegressor(RegressionMixin, _GivenPenalty):
    """A generalised linear model for quantities.

    It minimises ``sum(w * deviance) / (2 * sum(w))`` plus
    ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) / 2 * sum(coef**2))``. For Tobit, and
    where theta is estimated, the negative log-likelihood replaces half the deviance.

    Parameters
    ----------
    {family}
    {strength}
    {shared}

    Attributes
    ----------
    {quantity_coef}
    {fitted}

    Examples
    --------
    >>> model = GLMRegressor("poisson", exposure=1).fit([[0, 2], [0, 2], [1, 1]], [1, 3, 4])
    >>> model.predict([[0, 1], [1, 10]]).round(6)
    array([ 1., 40.])
    """

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = "auto",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        warm_start: bool = False,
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
class GLMClassifier(ClassificationMixin, _GivenPenalty):
    """A generalised linear model for classes: binomial for two, multinomial for more.

    It minimises the weighted mean log loss plus
    ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) / 2 * sum(coef**2))``.

    Parameters
    ----------
    {classes}
    {strength}
    {shared}

    Attributes
    ----------
    {class_coef}
    {fitted}

    Examples
    --------
    >>> model = GLMClassifier(link="probit").fit([[0], [0], [0], [1], [1]], list("nnyny"))
    >>> model.predict_proba([[0]]).round(3)
    array([[0.667, 0.333]])
    """

    def __init__(
        self,
        *,
        link: Any = "auto",
        class_weight: Any = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        warm_start: bool = False,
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
