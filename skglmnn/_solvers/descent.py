"""The loop that every solver runs: step, search along it, and stop by a rule without units."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from .penalty import FlatPenalty
from .problem import Point, Problem
from .rows import Request

Status = Literal["converged", "separated", "max_iter", "stalled"]

_EPSILON = float(np.finfo(np.float64).eps)
# A gain below this share of the null loss that still shrinks slowly is tested for separation.
_SUSPECT_GAIN = 1e-9
_LONG_DESCENT = 20


class Model(Protocol):
    """A quadratic model of the loss, with a penalty. `quasi_newton.Newton` explains each part."""

    penalty: FlatPenalty
    age: float

    @property
    def request(self) -> Request | None: ...
    def use(self, penalty: FlatPenalty) -> None: ...
    def start(self, point: Point) -> None: ...
    def advance(self, old: Point, new: Point, refresh: bool) -> None: ...
    def wants_refresh(self, size: float, rate: float, target: float) -> bool: ...
    def step(self, point: Point, accuracy: float) -> np.ndarray: ...
    def diagonal(self) -> np.ndarray: ...
    def condition(self) -> float: ...
    def known_rate(self) -> float: ...


class Outcome(NamedTuple):
    theta: np.ndarray
    #: The last point swept, before the last step.
    point: Point
    status: Status
    n_iter: int
    #: If separated, the direction in which the objective falls for ever.
    escape: np.ndarray | None = None
    #: What the last step did to the loss, where that step was not negligible.
    loss_change: float = 0.0
    #: The step before the last, if the descent was long or its end slow.
    drift: np.ndarray | None = None


class Stopping(NamedTuple):
    tol: float
    max_iter: int
    null_loss: float
    #: Tests a step for a direction of separation; None where there can be none.
    find_escape: Callable[[Model, Point, np.ndarray], np.ndarray | None] | None = None
    report: Callable[[float], None] | None = None
    #: With a barrier, steps that the edge cuts short are usual, and old curvature is useless.
    has_barrier: bool = False


def _search(
    problem: Problem, model: Model, point: Point, step: np.ndarray, slopes: tuple[float, ...],
    request: Request | None, noise: float,
) -> tuple[Point | None, float, bool]:  # fmt: skip
    """Return a better point, the share of the step taken, and whether the domain cut it short."""
    loss_slope, pull, bend = slopes
    slope, share, blocked = loss_slope + pull, 1.0, False
    for _ in range(60):
        theta = model.penalty.clip(point.theta + (step if share == 1 else share * step))
        trial = problem.evaluate(theta, request)
        penalty_change = share * pull + 0.5 * share * share * bend
        change = trial.loss - point.loss + penalty_change
        if abs(change) < noise:
            # The slopes at both ends resolve changes that the loss's rounding hides.
            end_slope = model.penalty.along(theta, trial.gradient, step)[0]
            change = 0.5 * share * (loss_slope + end_slope) + penalty_change
        if change <= 1e-4 * share * slope and trial.is_finite:
            return trial, share, blocked
        if math.isfinite(change):
            least = -0.5 * slope * share / (change - slope * share)
            share *= min(0.5, max(0.1, least))
        else:
            share, blocked = share * (0.5 if share > 0.1 else 0.1), True
    return None, 0.0, blocked


def _rounding(model: Model, theta: np.ndarray, scale: float) -> float:
    """Return the size of the steps that rounding alone would cause."""
    diagonal = model.diagonal()
    spread = math.sqrt((diagonal * theta[: len(diagonal)] ** 2).sum()) / scale
    return 30 * _EPSILON * (spread + model.condition())


def _is_settling(theta: np.ndarray, step: np.ndarray, last_step: np.ndarray) -> bool:
    """While the whole step shrinks fast, one coefficient may still drift, or leave zero."""
    sizes = np.abs(step)
    shrinks = (sizes <= 0.1 * np.abs(last_step)) & (sizes < np.abs(theta))
    return bool((shrinks | (sizes <= 1e-4 * np.abs(theta))).all())


def _has_arrived(
    model: Model, theta: np.ndarray, steps: tuple[np.ndarray, np.ndarray], size: float,
    rate: float, tol: float,
) -> bool:  # fmt: skip
    """Say whether the distance left after this step is within `tol`. `rate` is zero if unknown."""
    if not rate:
        return size <= tol
    if model.request is None or model.request.shape != "full":
        # Without the whole Hessian, one quick step can hide a slow direction.
        return size * min(1.0, max(2 * rate, 0.2)) <= tol
    return size * min(1.0, 2 * rate) <= tol and (size <= 1e-3 * tol or _is_settling(theta, *steps))


def descend(problem: Problem, model: Model, point: Point, stopping: Stopping) -> Outcome:
    """Minimise from a point at which the model is ready.

    A step's size is the root of the gain that it promises, over the loss. The loop stops once the
    distance left after the step, judged by how fast the steps shrink, is below `tol`.
    """
    tol, null_loss = stopping.tol, stopping.null_loss
    has_units = problem.likelihood.family.name == "tobit"
    last_size, last_step, rate, n_short = 0.0, point.theta, 0.0, 0
    for iteration in range(1, stopping.max_iter + 1):
        # An exact fit has no loss to measure by, so a sliver of the null loss stands in.
        scale = 1.0 if has_units else math.sqrt(abs(point.loss) + 1e-8 * null_loss + 1e-300)
        step = model.step(point, 0.3 * tol * scale)
        slopes = model.penalty.along(point.theta, point.gradient, step)
        gain = -(slopes[0] + slopes[1])
        if not math.isfinite(gain) or (problem.has_extra and point.theta[-1] < problem.extra_floor):
            return Outcome(point.theta, point, "stalled", iteration)
        if gain < 0 and math.sqrt(-gain) / scale > max(1e-6, _rounding(model, point.theta, scale)):
            return Outcome(point.theta, point, "stalled", iteration)
        drift = last_step if rate > 0.3 or iteration > _LONG_DESCENT else None
        size = math.sqrt(max(gain, 0.0)) / scale
        rate = size / last_size if last_size else rate
        if stopping.report:
            stopping.report(point.loss)
        slow = last_size > 0 and rate > 0.3
        if slow and stopping.find_escape and gain < _SUSPECT_GAIN * (1 if has_units else null_loss):
            escape = stopping.find_escape(model, point, step)
            if escape is not None:
                # Only the escape has been tested: so little curvature can make the step wild.
                theta = point.theta + 11 * escape
                theta[problem.n_coef :] += step[problem.n_coef :]
                return Outcome(theta, point, "separated", iteration, escape)
        if _has_arrived(model, point.theta, (step, last_step), size, last_size and rate, tol) or (
            slow and size < 1e-2 and size <= _rounding(model, point.theta, scale)
        ):
            theta = model.penalty.clip(point.theta + step)
            return Outcome(theta, point, "converged", iteration, drift=drift)
        if size * model.known_rate() <= tol and gain < 1.999 * point.loss:
            # Least squares is its own model, so where the step leads is known without a sweep.
            fall = slopes[0] + 0.5 * (gain - slopes[2])
            theta = model.penalty.clip(point.theta + step)
            return Outcome(theta, point, "converged", iteration, loss_change=fall)
        refresh = stopping.has_barrier or model.wants_refresh(size, rate, max(tol, 1e-16))
        request = model.request if refresh else None
        noise = 1e-7 * scale * scale + 1e-12 * null_loss
        new, share, blocked = _search(problem, model, point, step, slopes, request, noise)
        n_short = n_short + 1 if blocked or share < 1e-8 else 0
        if new is None or (n_short >= (100 if stopping.has_barrier else 8) and share < 1e-2):
            at_rounding = size <= max(1e-7, _rounding(model, point.theta, scale))
            status: Status = "converged" if at_rounding and not blocked else "stalled"
            return Outcome(point.theta, point, status, iteration, drift=drift)
        model.advance(point, new, refresh)
        point, last_step = new, step
        last_size, rate = (size, rate) if share == 1 else (0.0, 1.0)
    return Outcome(point.theta, point, "max_iter", stopping.max_iter)
