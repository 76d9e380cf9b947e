"""Seeded random models on awkward data: each fit is optimal, or says why not."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from skglmnn import GLMRegressor, SeparationWarning
from skglmnn.families._likelihood import FAMILIES, Likelihood

PAIRS = [(name, link) for name, f in FAMILIES.items() for link in f.links if name != "multinomial"]


def awkward_problem(seed):
    rng = np.random.default_rng(seed)
    (family, link), n = PAIRS[seed % len(PAIRS)], int(rng.choice([40, 300, 3000]))
    x = rng.standard_t(4, (n, 3))
    X = pd.DataFrame(x * 10.0 ** rng.integers(-4, 5, 3) + [0, 0, 100], columns=list("abc"))
    X["level"] = rng.choice(list("uvw"), n, p=[0.6, 0.3, 0.1])
    mu = np.exp(np.tanh(x[:, 0]) + 0.3 * (X.level == "v").to_numpy())
    y = {
        "gaussian": mu + 0.3 * rng.normal(size=n),
        "binomial": 1.0 * (rng.random(n) < mu / (2 + mu)),
        "tobit": np.maximum(mu - 1 + rng.normal(size=n), 0),
        "gamma": rng.gamma(2, mu),
        "inverse_gaussian": rng.wald(mu, 4),
    }.get(family, rng.poisson(rng.gamma(3, mu)))
    alpha, l1_ratio = [(0, 0), (0, 0), (0.01, 0), (0.003, 1)][rng.integers(4)]
    model = GLMRegressor(family, link=link, alpha=alpha, l1_ratio=l1_ratio, standardize=True)
    return model, X, y, rng.uniform(0.3, 3, n)


@pytest.mark.parametrize("seed", range(3 * len(PAIRS)))
def test_no_nearby_point_is_better(seed):
    model, X, y, weight = awkward_problem(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        warnings.simplefilter("ignore", SeparationWarning)
        eta = model.fit(X, y, weight).predict_link(X)
    design = pd.get_dummies(X, drop_first=model.alpha == 0).to_numpy(float)
    design -= np.average(design, 0, weight)
    spread = np.sqrt(np.average(design**2, 0, weight))
    estimated = Likelihood.resolve(model.family, "auto").estimates_extra
    likelihood = Likelihood(model.family_, model.link_, estimated)

    def objective(change):
        coef = model.coef_ * spread + change[1:]
        loss = likelihood.loss(y, eta + change[0] + design / spread @ change[1:])
        penalty = np.abs(coef).sum() if model.l1_ratio else coef @ coef / 2
        return np.average(loss, weights=weight) + model.alpha * penalty

    start = np.zeros(1 + len(spread))
    simplex = np.vstack([start, 1e-3 * np.eye(len(start))])
    options = {"initial_simplex": simplex, "maxfev": 300, "xatol": 0, "fatol": 0}
    with np.errstate(invalid="ignore"):
        best = scipy.optimize.minimize(objective, start, method="Nelder-Mead", options=options).fun
    assert np.isfinite(objective(start))
    # At the edge of its domain, Tweedie's loss rises as the root of the distance.
    assert objective(start) <= best + (
        3e-5 if model.family == "tweedie" and eta.min() < 1e-3 else 3e-8
    )
