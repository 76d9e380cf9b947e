"""Numbers that make GLM solvers go wrong."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse as sp
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skglmnn import GLMClassifier, GLMRegressor, SeparationWarning

pytestmark = pytest.mark.filterwarnings("error")

PENALTIES = pytest.mark.parametrize(
    "penalty",
    [{}, {"alpha": 0.01, "standardize": True}, {"alpha": 0.01, "l1_ratio": 1, "standardize": True}],
    ids=["none", "ridge", "lasso"],
)
SIZES = pytest.mark.parametrize("n", [300, 150_000])


def counts(n, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, rng.poisson(np.exp(0.5 + X[:, 0] / 2 - X[:, 1] / 4)), rng


@SIZES
@PENALTIES
def test_units_and_timestamps(n, penalty):
    X, y, _ = counts(n, 16)
    units, origin = np.geomspace(1e-8, 1e8, 16), np.zeros(16)
    units[:2], origin[:2] = [1e3, 1e17], [1.7e9, 1.7e18]
    plain = GLMRegressor("poisson", **penalty).fit(X, y)
    for data in [X * units + origin] + [sp.csr_array(X * units + origin)] * (n < 1000):
        assert_allclose(clone(plain).fit(data, y).coef_ * units, plain.coef_, atol=1e-6)


@pytest.mark.parametrize("degree", [4, 8, 10])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_raw_powers_of_age(degree, family):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, 2000).astype(float)
    y = rng.poisson(np.exp(np.sin(age / 15)))
    raw = age[:, None] ** np.arange(1, degree + 1)
    stable = np.polynomial.legendre.legvander((age - 54) / 36, degree)[:, 1:]
    expected = GLMRegressor(family).fit(stable, y).predict(stable)
    assert_allclose(GLMRegressor(family).fit(raw, y).predict(raw), expected, rtol=1e-6)


def test_an_exact_polynomial_keeps_its_digits():
    # NIST's Wampler1, on which R's lm keeps nine digits.
    X = np.arange(21.0)[:, None] ** np.arange(1, 6)
    model = GLMRegressor().fit(X, 1 + X.sum(axis=1))
    assert_allclose([model.intercept_, *model.coef_], 1, rtol=1e-9)


@SIZES
@pytest.mark.parametrize("scale", [1e-12, 1e9])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "tweedie", "gamma", "tobit"])
def test_the_units_of_y_and_of_weights(n, scale, family):
    X, y, rng = counts(n)
    y, weight = y + (family == "gamma"), rng.uniform(1, 2, n)
    plain = GLMRegressor(family).fit(X, y, weight)
    scaled = clone(plain).fit(X, y * scale, weight * scale)
    assert_allclose(scaled.predict(X) / scale, plain.predict(X), rtol=1e-6, atol=1e-6)


def test_rare_events():
    x = np.arange(1_000_000) % 2
    y = np.zeros(len(x))
    y[[10, 500, 9000]], y[2001:2015:2] = 1, 1
    assert GLMRegressor("poisson").fit(x[:, None], y).coef_[0] == pytest.approx(np.log(7 / 3), 1e-7)
    expected = scipy.special.logit(7 / 5e5) - scipy.special.logit(3 / 5e5)
    assert GLMClassifier().fit(x[:, None], y).coef_[0, 0] == pytest.approx(expected, 1e-7)


@SIZES
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_huge_counts_offsets_and_heavy_tails(n, l1_ratio):
    X, _, rng = counts(n)
    X[:, 3] = rng.normal(25, 4, n)
    y = rng.poisson(np.exp(X[:, 0] + np.minimum(X[:, 3], 40)))
    X[:, 3] = np.minimum(X[:, 3], 40) + 600
    model = GLMRegressor("poisson", offset=3, alpha=l1_ratio * 1.0, l1_ratio=l1_ratio).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], [-600, 1, 0, 0], atol=1e-5)
    group = rng.integers(0, 2, n)
    y = rng.pareto(0.6, n) * 1e6**group + 1e-9
    for family in "poisson", "gamma", "inverse_gaussian":
        fitted = GLMRegressor(family).fit(group[:, None], y).predict([[0], [1]])
        assert_allclose(fitted, [y[group == 0].mean(), y[group == 1].mean()], rtol=1e-4)


def least_loss(loss, design, start, low, high=np.inf):
    inside = scipy.optimize.LinearConstraint(design, low, high)
    options = {"ftol": 1e-14, "maxiter": 1000}
    with np.errstate(all="ignore"):
        return scipy.optimize.minimize(
            lambda coef: loss(np.clip(design @ coef, low, high)), start, method="SLSQP",
            constraints=inside, options=options,
        ).fun  # fmt: skip


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_links_that_can_leave_their_domain(seed, fit_intercept):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(100, 2))
    design, x = np.c_[np.ones(100), X], X[:, 0]
    amounts, events = rng.gamma(1, np.exp(6 * x)), rng.poisson(12 * x**3)
    cases = rng.random(100) < np.minimum(1, np.exp(4 * x - 3))
    for family, link, y, loss, start, limits in [
        ("gamma", "inverse", amounts, lambda e: amounts * e - np.log(e), 0.01, (1e-12,)),
        ("poisson", "identity", events, lambda e: e - events * np.log(e), 3, (1e-12,)),
        (
            "binomial",
            "log",
            cases,
            lambda e: -np.where(cases, e, np.log1p(-np.exp(np.minimum(e, -1e-300)) + 1e-300)),
            -1,
            (-50, -1e-12),
        ),
    ]:
        data = X if fit_intercept else design
        eta = (
            GLMRegressor(family, link=link, fit_intercept=fit_intercept)
            .fit(data, y)
            .predict_link(data)
        )
        best = least_loss(lambda e, loss=loss: loss(e).mean(), design, [start, 0, 0], *limits)
        assert loss(eta).mean() <= best + 1e-7


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_a_mislabelled_point_far_in_the_tail(link):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=20_000), -40)
    y = np.append(2 * x[:-1] + rng.normal(size=20_000) > 0, True)

    def loss(coef):
        eta = coef[0] + coef[1] * x
        if link == "probit":
            return -scipy.special.log_ndtr(np.where(y, eta, -eta)).mean()
        return -np.where(y, np.log(-np.expm1(-np.exp(eta))), -np.exp(eta)).mean()

    model = GLMClassifier(link=link).fit(x[:, None], y)
    best = scipy.optimize.minimize(loss, [0, 1], method="Nelder-Mead", options={"xatol": 1e-7})
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], best.x, atol=1e-5)


@SIZES
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation(n, link):
    X = pd.DataFrame(counts(n)[0], columns=list("abcd"))
    with pytest.warns(SeparationWarning, match="perfectly by a"):
        model = GLMClassifier(link=link).fit(X, X.a > 0.2)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, X.a > 0.2) == 1


@SIZES
@pytest.mark.parametrize(
    "model",
    [
        GLMRegressor("poisson"),
        GLMRegressor("poisson", solver="hessian_free"),
        GLMRegressor("poisson", alpha=1e-3, l1_ratio=1, penalty_factor={"area": 0}),
        GLMRegressor("negative_binomial"),
        GLMRegressor("tweedie"),
        GLMRegressor("tobit"),
        GLMClassifier(),
    ],
    ids=str,
)
def test_a_level_with_only_zeros(n, model):
    X, y, rng = counts(n)
    X = pd.DataFrame({"x": X[:, 0], "area": rng.choice(["a", "b"], n)})
    X.loc[:4, "area"], y[:5] = "rare", 0
    y = np.minimum(y, 2) if isinstance(model, GLMClassifier) else y
    with pytest.warns(SeparationWarning, match=r"perfectly by area\[rare\], so"):
        model = clone(model).fit(X, y)
    assert np.abs(model.predict(X[:5])).max() < 1e-5
    if not model.alpha:
        assert_allclose(model.coef_[..., :2], clone(model).fit(X[5:], y[5:]).coef_, atol=1e-5)


@pytest.mark.parametrize("first_is_empty", [False, True])
def test_thousands_of_levels_with_only_zeros(first_is_empty):
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(8000), 5)
    y = rng.poisson(0.4, len(codes))
    y[codes == 0] = not first_is_empty
    X = pd.DataFrame({"level": pd.Categorical(codes)})
    with pytest.warns(SeparationWarning, match="level"):
        model = GLMRegressor("poisson").fit(X, y)
    assert_allclose(model.predict(X[:8000]), np.bincount(codes, y) / 5, atol=2e-4)


def test_a_reference_level_with_only_zeros():
    X, y = pd.DataFrame({"area": list("aabbcc")}), [0, 0, 1, 2, 3, 6]
    with pytest.warns(SeparationWarning, match="area"):
        model = GLMRegressor("poisson").fit(X, y)
    assert_allclose(model.predict(X)[::2], [0, 1.5, 4.5], atol=1e-7)


def test_no_false_alarm_of_separation():
    x = np.linspace(-50, 50, 2001)
    y = x > 0
    y[[999, 1002]] = True, False
    assert GLMClassifier().fit(x[:, None], y).coef_[0, 0] > 5
    assert GLMClassifier(alpha=1e-9).fit(x[:, None], x > 0).coef_[0, 0] > 5
    assert GLMRegressor("poisson").fit([[0], [0], [1], [1]], [1e12, 2e12, 0, 1]).coef_[
        0
    ] == pytest.approx(-np.log(3e12), abs=1e-3)


def test_counts_without_overdispersion_give_poisson():
    X, _, rng = counts(500)
    y = rng.binomial(4, scipy.special.expit(X[:, 0] / 4))
    model = GLMRegressor("negative_binomial").fit(X, y)
    assert model.family_.theta > 1e6
    assert_allclose(model.coef_, GLMRegressor("poisson").fit(X, y).coef_, atol=1e-6)


@SIZES
@pytest.mark.parametrize(
    "model", [GLMRegressor(), GLMRegressor("poisson"), GLMClassifier()], ids=str
)
def test_later_aliased_columns_are_dropped(n, model):
    X, y, rng = counts(n, 12)
    y, hot, time = np.minimum(y, 2), np.eye(3)[rng.integers(0, 3, n)], 1.7e9 + 1e3 * X[:, 11]
    X = np.c_[X[:, :11], time, hot[:, :2]]
    padded = np.c_[
        X, hot[:, 2], np.full(n, 0.1), np.zeros(n), X[:, 0], X[:, 1] - 3 * X[:, 2], time / 3600
    ]
    coef = clone(model).fit(padded, y).coef_
    assert_array_equal(coef[..., 14:], 0)
    assert_allclose(coef[..., :14], clone(model).fit(X, y).coef_, atol=1e-7)
    for l1_ratio in 0, 1:
        penalised = clone(model).set_params(alpha=1e-3, l1_ratio=l1_ratio, standardize=True)
        assert np.abs(penalised.fit(padded, y).coef_[..., 15:17]).max() < 1e-9


def test_more_columns_than_rows():
    X, y, _ = counts(20, 50)
    assert_allclose(GLMRegressor().fit(X, y).predict(X), y, atol=1e-9)
    assert np.count_nonzero(GLMRegressor("gamma").fit(X, y + 1).coef_) == 19
    assert np.count_nonzero(GLMRegressor(alpha=1e-6, l1_ratio=1).fit(X, y).coef_) <= 19


@PENALTIES
def test_weights_are_repeated_or_absent_rows(penalty):
    X, y, rng = counts(200)
    y, weight = y.astype(float), rng.integers(0, 4, 200)
    X[:, 3] = rng.uniform(1, 2, 200)
    model = GLMRegressor("poisson", exposure=3, **penalty)
    expected = clone(model).fit(np.repeat(X, weight, axis=0), np.repeat(y, weight))
    X[weight == 0], y[weight == 0] = [1e300, np.nan, -np.inf, 0], -1e300
    assert_allclose(model.fit(X, y, weight).coef_, expected.coef_, atol=1e-9)
