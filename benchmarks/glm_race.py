"""A race between our fit, at its defaults, and the peers' solvers.

Each peer runs at ever tighter tolerances until its objective comes within `CLOSE` of ours, and
that run is timed. Objectives are computed here, from the coefficients alone.
"""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.special
import scipy.stats
from common import best_time, report
from sklearn.metrics import mean_tweedie_deviance

CLOSE = 1e-8
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10)
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2, "inverse_gaussian": 3}


class SelfTimed(NamedTuple):
    """What a peer returns if it ran, and was timed, in another process."""

    seconds: float
    result: tuple


def mean_loss(family, y, eta, weight=None):
    """Half the mean deviance, up to a constant for the negative binomial (theta = 2)."""
    if family in POWERS:
        return mean_tweedie_deviance(y, np.exp(eta), sample_weight=weight, power=POWERS[family]) / 2
    losses = {
        "gaussian": lambda: (y - eta) ** 2 / 2,
        "logit": lambda: np.logaddexp(0, (1 - 2 * y) * eta),
        "probit": lambda: -scipy.special.log_ndtr((2 * y - 1) * eta),
        "multinomial": lambda: -scipy.special.log_softmax(eta, axis=1)[np.arange(len(y)), y],
        "negative_binomial": lambda: -scipy.stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(eta))),
    }
    return np.average(losses[family](), weights=weight)


def objective(family, X, y, alpha, l1_ratio=0.0, weight=None, offset=0.0):
    """Return the function of (intercept, coef) that every contestant minimises."""

    def evaluate(intercept, coef):
        coef = np.squeeze(coef)
        penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * (coef**2).sum()
        return mean_loss(family, y, X @ coef.T + intercept + offset, weight) + alpha * penalty

    return evaluate


def fitted(model, *data, **options):
    """Fit, and return the intercept and the coefficients."""
    model.fit(*data, **options)
    return model.intercept_, model.coef_


def race(work, ours, peers, score, target, budget=0.3):
    """Time `ours()` beside each `peers[name](tol)`, and print the fastest peer.

    A peer drops out once it is slower than one that has finished, so list the likeliest first.
    """
    ours()
    own_time, result = best_time(ours, budget)
    own_score = np.asarray(score(*result))
    best = np.inf, "no peer came close", np.nan
    for name, peer in peers.items():
        for tol in TOLERANCES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                seconds, result = best_time(lambda: peer(tol), budget)  # noqa: B023
            seconds, result = result if isinstance(result, SelfTimed) else (seconds, result)
            reached = np.asarray(score(*result))
            if seconds < best[0] and (reached <= own_score + CLOSE * abs(own_score)).all():
                best = seconds, f"{name}, tol {tol:g}", reached.mean()
            if seconds >= best[0]:
                break
    note = f"objective {own_score.mean():.10g} against {best[2]:.10g}"
    report(work, own_time, best[1], best[0], target, note)
