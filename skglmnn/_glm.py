"""The GLM estimators with a given penalty."""

from typing import Any, Self

import numpy as np

from ._glm_base import BaseGLM, ClassificationMixin, RegressionMixin
from ._parameters import check_number
from ._solvers import Penalty, solve
from ._solvers.solve import NotFiniteError


class _GivenPenalty(BaseGLM):
    alpha: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model."""
        check_number("alpha", self.alpha)
        task = self._read_task(X, y, sample_weight, self.alpha > 0)
        penalty = Penalty.of_ridge(self.alpha, task.coefficients.size)
        try:
            solution = solve(task.rows, task.likelihood, penalty, task.k, **self._solver_options())
        except NotFiniteError:
            task.coefficients.schema.refuse_non_finite(task.rows.design.numbers)
            raise
        if task.k > 1:
            solution.coef[:] -= np.where(
                penalty.unpenalised()[:, None] & (self.alpha == 0), solution.coef[:, :1], 0
            )
        self._set_solution(task, solution)
        return self


class GLMRegressor(RegressionMixin, _GivenPenalty):
    """A generalised linear model for quantities."""

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = "auto",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        offset: Any = None,
        exposure: Any = None,
        categorical_features: Any = "from_dtype",
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        warm_start: bool = False,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        vars(self).update({name: value for name, value in locals().items() if name != "self"})


class GLMClassifier(ClassificationMixin, _GivenPenalty):
    """A generalised linear model for classes."""

    def __init__(
        self,
        *,
        link: Any = "auto",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        offset: Any = None,
        exposure: Any = None,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        warm_start: bool = False,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        vars(self).update({name: value for name, value in locals().items() if name != "self"})
