"""Choosing the model of the loss that reaches the optimum soonest."""

import functools
import math
from typing import Any

from .active_set import ActiveSet
from .penalty import Penalty
from .preconditioners import ClassBlocks, Diagonal
from .problem import Problem
from .quasi_newton import HessianFree, Newton
from .rank import FullFactor, cheapest_request, factor_columns
from .working_set import WorkingSet, gram_pays

#: The most coefficients for which a whole Hessian is ever formed (200 MB).
MAX_HESSIAN = 5000
# Without separation the classes' blocks need 10 to 25 steps.
_BLOCK_STEPS = 30


def hessian_pays(problem: Problem, penalty: Penalty) -> bool:
    """Say whether the whole Hessian is worth its price. Unpenalised, it also finds separation."""
    if problem.n_coef <= 300:
        return True
    cost = problem.cost(cheapest_request(problem.rows), 1, problem.n_coef)
    if penalty.unpenalised().all():
        return problem.n_coef <= 2000 or (problem.n_coef <= MAX_HESSIAN and cost < 300)
    return problem.n_coef <= MAX_HESSIAN and cost < 40


def _blocks_fit(problem: Problem) -> bool:
    """Say whether a block of the Hessian for each class is affordable."""
    is_small = problem.k > 1 and problem.k * problem.n_columns**2 <= MAX_HESSIAN**2
    return is_small and ClassBlocks(problem).cost < 150


def blocks_pay(problem: Problem) -> bool:
    """Say whether the classes are so many that their blocks beat the whole Hessian."""
    if problem.n_coef <= 300 or not (problem.rows.in_memory and _blocks_fit(problem)):
        return False
    cost = problem.cost(cheapest_request(problem.rows), 1, problem.n_coef)
    return cost > max(6, 3 * ClassBlocks(problem).cost)


class Chooser:
    """Chooses by the shape of a whole problem, so that a sample of its rows gets the same model."""

    def __init__(self, whole: Problem, method: str) -> None:
        self.whole, self.method = whole, method

    @functools.cached_property
    def _columns(self) -> FullFactor | None:
        return factor_columns(self.whole)

    def steps_before_newton(self, model: Any, penalty: Penalty) -> int | None:
        """Return how long a stand-in may descend before the Hessian takes over, if it can."""
        whole = self.whole
        if self.method != "auto" or not isinstance(model, HessianFree):
            return None
        if hessian_pays(whole, penalty):
            return _BLOCK_STEPS
        if whole.n_coef > MAX_HESSIAN or not (whole.rows.in_memory and penalty.ridge[1:].all()):
            return None
        # Nobody knows how many steps it will take, so it gets as many as Newton's would cost.
        n_hessians = 0.5 if whole.likelihood.is_quadratic else 3
        return math.ceil(n_hessians * whole.cost(cheapest_request(whole.rows), 1, whole.n_coef))

    def model(self, problem: Problem, penalty: Penalty) -> Any:
        """Return a new model of a problem: the whole one, or a version of it."""
        forced = self.method == "newton" or not (penalty.is_smooth or problem.rows.in_memory)
        if forced and problem.n_coef > MAX_HESSIAN:
            what = "solver='newton'" if problem.rows.in_memory else "On Dask, a lasso or a bound"
            raise ValueError(
                f"{what} takes at most {MAX_HESSIAN:,} coefficients, "
                f"but this model has {problem.n_coef:,}."
            )
        auto, free = self.method == "auto", penalty.unpenalised()
        if not penalty.is_smooth:
            by_gram = forced or (auto and gram_pays(self.whole))
            return ActiveSet(problem, free) if by_gram else WorkingSet(problem)
        by_hessian = forced or (auto and hessian_pays(self.whole, penalty))
        if by_hessian and not forced and free.all() and blocks_pay(self.whole):
            by_hessian = self._columns is None or self._columns.uses_qr
        elif not by_hessian and not _blocks_fit(problem):
            return HessianFree(Diagonal(problem))
        if by_hessian:
            return Newton(FullFactor(problem, free))
        return HessianFree(ClassBlocks(problem, self._columns if free.all() else None))
