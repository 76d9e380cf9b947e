"""The lasso on many columns: solve on those that may matter, then check all the others."""

from typing import Any

import numpy as np

from .._design import DenseColumns, Design
from .._design.coarse import CoarseColumns
from .._numba.jit import OutVector, Vector, kernel
from .._numba.pointers import pointer
from .._numba.threads import parallel_map
from .active_set import ActiveSet, LazyActiveSet
from .coordinate import CoordinateDescent
from .descent import Outcome, Stopping, descend
from .penalty import Penalty
from .problem import Point, Problem
from .rank import cheapest_request
from .rows import Rows
from .separation import EscapeFinder

# A column whose slope is this share of what would free it is worth a place,
_PROMISING = 0.97
# one below this share may lose its place,
_FORGETTABLE = 0.92
# and one this near must have a place, as the slopes lack the last small step.
_DOUBTFUL = 0.999
_MAX_FACTORED = 2000
_COPY_CELLS = 12_000
# By then it is a path, whose other checks will repay the copy.
_CHECKS_BEFORE_COARSE = 8


def gram_pays(problem: Problem) -> bool:
    """Say whether the lasso should have the whole Hessian."""
    if problem.n_coef <= 150:
        return True
    cost = problem.cost(cheapest_request(problem.rows), 1, problem.n_coef)
    if problem.k == 1 and not problem.rows.design.n_indexed:
        # The other way is a Hessian of the active columns alone.
        return problem.n_coef <= min(_MAX_FACTORED, problem.rows.n_rows / 4) and cost < 12
    # The other way is coordinate descent, which can take thousands of sweeps.
    return problem.n_coef <= _MAX_FACTORED * min(problem.k, 2) and cost < 1000


@kernel
def _urges(
    theta: Vector, least: Vector, most: Vector, k: int, lasso: Vector, lower: Vector,
    upper: Vector, out: OutVector,
) -> None:  # fmt: skip
    for j in range(len(out)):
        up = down = size = 0.0
        for index in range(j * k, j * k + k):
            up, down = max(up, -pointer(least)[index]), max(down, pointer(most)[index])
            size += abs(pointer(theta)[index])
        pull = max(up if upper[j] > 0 else 0.0, down if lower[j] < 0 else 0.0)
        out[j] = np.inf if size > 0 else min(pull / (lasso[j] + 1e-300), 1e300)


class _ColumnStore:
    """Contiguous copies of dense columns. A newcomer takes the place of one that has left."""

    def __init__(self, rows: Rows, n_threads: int) -> None:
        self.rows, self.n_threads = rows, n_threads
        self.columns = np.zeros(1, dtype=np.int64)
        self._values = np.empty((0, rows.n_rows))

    def _copy(self, columns: Design, places: np.ndarray) -> None:
        # From a matrix stored by rows each number is a miss of the cache, which threads can share.
        step = max(64, _COPY_CELLS // len(places))

        def copy(start: int) -> None:
            self._values[places, start : start + step] = columns.dense_values(start, start + step).T

        parallel_map(copy, range(0, columns.n_rows, step), self.n_threads)

    def hold(self, wanted: np.ndarray, spare: np.ndarray) -> Rows:
        """Bring in `wanted` columns in place of `spare` ones; return rows over `columns`."""
        held = np.zeros(len(wanted), dtype=bool)
        held[self.columns] = True
        coming, count = np.flatnonzero(wanted & ~held), len(self.columns)
        places = np.flatnonzero((spare & ~wanted)[self.columns])[: len(coming)]
        n_added = len(coming) - len(places)
        places = np.append(places, np.arange(count, count + n_added))
        self.columns = np.append(self.columns, coming[:n_added])
        self.columns[places] = coming
        if count + n_added - 1 > len(self._values):
            values = np.empty((min(3 * (count + n_added), len(wanted)), self.rows.n_rows))
            values[: count - 1] = self._values[: count - 1]
            self._values = values
        design = self.rows.design
        if len(coming):
            self._copy(design.select(np.append(0, coming)), places - 1)
        numbers = DenseColumns(self._values[: len(self.columns) - 1].T)
        return self.rows.on(Design(design.n_rows, numbers if len(self.columns) > 1 else None))


class WorkingSet:
    """Runs a model on a changing choice of columns."""

    request = aliased = None

    def __init__(self, problem: Problem) -> None:
        self.problem, design = problem, problem.rows.design
        is_plain = problem.k == 1 and design.n_dense and not design.n_indexed
        self.store = _ColumnStore(problem.rows, problem.n_threads) if is_plain else None
        self.columns = np.zeros(1, dtype=np.int64)
        self.may_coarsen = is_plain and design.n_rows <= 10_000 and problem.sweep_work() > 2e6
        self.coarse: CoarseColumns | None = None
        #: With `coarse`: the least and the most that each slope can be.
        self.slope_bounds: np.ndarray | None = None
        self.n_checks = 0
        self.model: Any = None

    def start(self, point: Point) -> None:
        """Nothing to do until the columns are chosen."""

    def _urges(self, point: Point, penalty: Penalty) -> np.ndarray:
        """Return each column's claim to a place: above one if it wants to leave zero."""
        problem, urge = self.problem, np.empty(self.problem.n_columns)
        slopes = (point.gradient,) * 2 if self.slope_bounds is None else self.slope_bounds
        _urges(point.theta, *slopes, problem.k, *penalty[1:4], urge)
        urge[0] = np.inf
        return urge

    def _narrow(
        self, wanted: np.ndarray, urge: np.ndarray, penalty: Penalty
    ) -> tuple[Problem, bool]:
        """Set `columns` and `model`; return the narrow problem, and whether the model is new."""
        rows, old, n_active = self.problem.rows, self.model, np.count_nonzero(urge == np.inf)
        # Far more active columns than rows, as a ridge allows, suit conjugate gradients better.
        if self.store is not None and n_active <= min(_MAX_FACTORED, max(3 * rows.n_rows, 600)):
            if old is not None:
                wanted[self.columns[old.factor.members]] = True
            narrow = self.problem.on(self.store.hold(wanted, urge < _FORGETTABLE))
            self.columns = self.store.columns
            unpenalised = penalty.select(self.columns).unpenalised()
            self.model = old or LazyActiveSet(narrow, unpenalised)
            self.model.move_to(narrow, unpenalised)
            return narrow, old is None
        self.store, self.columns = None, np.flatnonzero(wanted)
        narrow = self.problem.on(rows.select(self.columns))
        unpenalised = penalty.select(self.columns).unpenalised()
        self.model = (
            ActiveSet(narrow, unpenalised) if gram_pays(narrow) else CoordinateDescent(narrow)
        )
        return narrow, True

    def _widen(self, values: np.ndarray) -> np.ndarray:
        wide = np.zeros(self.problem.size)
        wide[self.problem.coordinates(self.columns)] = values
        return wide

    def _with_all_slopes(self, narrow: Problem, point: Point) -> Point:
        problem, threads = self.problem, self.problem.n_threads
        slopes = narrow.rows.derivatives(
            narrow.likelihood_at(point.theta), narrow.coef(point.theta), threads
        )[0]
        slopes *= problem.rows.weights(problem.weight_scale)
        self.n_checks += 1
        if self.may_coarsen and self.n_checks == _CHECKS_BEFORE_COARSE:
            self.coarse = CoarseColumns(problem.rows.design, threads)
        gradient = self._widen(point.gradient)
        if self.coarse is None:
            gradient[: problem.n_coef] = problem.rows.design.transposed(slopes, threads).ravel()
        else:
            self.slope_bounds = np.empty((2, problem.n_coef))
            self.slope_bounds[:, 1:] = self.coarse.bound_transposed(slopes[:, 0])
            self.slope_bounds[:, self.columns] = gradient[self.columns]
        return point._replace(theta=self._widen(point.theta), gradient=gradient, request=None)

    def _start(self, narrow: Problem, point: Point, guess: np.ndarray | None) -> tuple[Point, bool]:
        """Return where the model starts, and whether that is the guess rather than the point."""
        model, places = self.model, self.problem.coordinates(self.columns)
        start = point._replace(theta=point.theta[places], gradient=point.gradient[places])
        if guess is not None:
            trial, value = (
                narrow.evaluate(model.penalty.clip(guess[places]), model.request),
                model.penalty.value,
            )
            if trial.is_finite and trial.loss + value(trial.theta) < start.loss + value(
                start.theta
            ):
                return trial, True
        if model.request is not None or self.coarse is not None:
            start = narrow.evaluate(start.theta, model.request)
        return start, False

    def descend(
        self, point: Point, penalty: Penalty, stopping: Stopping, guess: np.ndarray | None = None
    ) -> Outcome:
        """Minimise from a point that has every column's slope, or has `slope_bounds`.

        A good `guess` at the answer calms most of the columns that seem to want in.
        """
        urge, n_iter = self._urges(point, penalty), 0
        while True:
            n_active = int(np.count_nonzero(urge == np.inf))
            wanted, room = urge > _PROMISING, n_active + max(200, n_active)
            if np.count_nonzero(wanted) > room:
                wanted[:] = False
                wanted[np.argpartition(-urge, room)[:room]] = True
            # While keen columns are left waiting, a rough answer is enough to choose again.
            rough = bool((urge[~wanted] > _DOUBTFUL).any()) and n_iter < 50
            wanted |= (urge > _DOUBTFUL) & (not rough)
            narrow, is_new = self._narrow(wanted, urge, penalty)
            model, places = self.model, self.problem.coordinates(self.columns)
            model.use(penalty.select(self.columns).flatten(narrow.k, narrow.has_extra))
            (start, has_moved), guess = self._start(narrow, point, guess), None
            if is_new:
                model.start(start)
            finder: Any = stopping.find_escape
            rules = stopping._replace(
                tol=max(stopping.tol, 0.03 * rough), max_iter=stopping.max_iter - n_iter,
                find_escape=finder and EscapeFinder(narrow, finder.null_theta[places]),
            )  # fmt: skip
            outcome = descend(narrow, model, start, rules)
            n_iter += outcome.n_iter
            # Least squares may end with a long step, which changes the other columns' slopes.
            end = narrow.evaluate(outcome.theta) if outcome.loss_change else outcome.point
            if has_moved or end is not start:
                point = self._with_all_slopes(narrow, end)
                urge = self._urges(point, penalty)
            waiting = urge > _DOUBTFUL
            waiting[self.columns] = False
            unfinished = outcome.status != "stalled" and (rough or waiting.any())
            if not unfinished or n_iter >= stopping.max_iter:
                escape = None if outcome.escape is None else self._widen(outcome.escape)
                status = "max_iter" if unfinished else outcome.status
                return Outcome(self._widen(outcome.theta), point, status, n_iter, escape)
