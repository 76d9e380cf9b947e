"""Every solver reaches the optimum: statsmodels' answers, and the KKT conditions."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.special
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from skglmnn import GLMClassifier, GLMRegressor
from skglmnn._solvers import sweep
from skglmnn.exceptions import SeparationWarning
from skglmnn.families import NegativeBinomial, Tobit
from skglmnn.families._likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("error")

LOG = sm.families.links.Log()
MODELS = {
    "gaussian": (GLMRegressor(), sm.families.Gaussian()),
    "poisson": (GLMRegressor("poisson"), sm.families.Poisson()),
    "gamma": (GLMRegressor("gamma"), sm.families.Gamma(LOG)),
    "inverse_gaussian": (GLMRegressor("inverse_gaussian"), sm.families.InverseGaussian(LOG)),
    "tweedie": (GLMRegressor("tweedie"), sm.families.Tweedie(LOG, 1.5)),
    "fixed_theta": (GLMRegressor(NegativeBinomial(2)), sm.families.NegativeBinomial(alpha=0.5)),
    "logit": (GLMClassifier(), sm.families.Binomial()),
    "probit": (GLMClassifier(link="probit"), sm.families.Binomial(sm.families.links.Probit())),
    "negative_binomial": (GLMRegressor("negative_binomial"), None),
    "tobit": (GLMRegressor(Tobit(0, 2)), None),
    "multinomial": (GLMClassifier(), None),
}


def problem(name, n, p, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) / 2 + 1) * rng.uniform(0.5, 2, p)
    X *= rng.random((n, p)) < density
    eta, noise = 0.3 * (X[:, 0] - X[:, 1] + X[:, 2] / 2), rng.normal(size=n)
    if name in ("gaussian", "tobit"):
        y = np.clip(eta + noise, *((0, 2) if name == "tobit" else (None, None)))
    elif name in ("logit", "probit", "multinomial"):
        y = np.digitize(eta + noise, [-0.3, 0.6] if name == "multinomial" else [0])
    else:
        y = rng.gamma(2, np.exp(eta))
        y = y if "gamma" in name or "inverse" in name else rng.poisson(y)
    return X, y, rng.uniform(0.2, 2, n)


@pytest.mark.parametrize("shape", [(300, 4), (70_000, 35)])
@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][1]])
def test_agrees_with_statsmodels(name, shape):
    (model, family), (X, y, weight) = MODELS[name], problem(name, *shape)
    X, y, weight = (values[np.argsort(y)] for values in (X, y, weight))
    model = clone(model).fit(X, y, weight)
    ours = np.append(model.intercept_, model.coef_)
    expected = sm.GLM(y, sm.add_constant(X), family, var_weights=weight).fit(ours, tol=1e-12)
    assert_allclose(ours, expected.params, rtol=1e-6, atol=3e-8)
    for n_threads in 1, 3:
        assert_array_equal(
            clone(model).set_params(n_threads=n_threads).fit(X, y, weight).coef_, model.coef_
        )


def test_multinomial_and_theta_agree_with_statsmodels():
    X, y, _ = problem("multinomial", 500, 3)
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).params
    assert_allclose(GLMClassifier().fit(X, y).coef_[1:], expected[1:].T, rtol=1e-6)
    X, y, _ = problem("negative_binomial", 500, 3)
    expected = sm.NegativeBinomial(y, sm.add_constant(X)).fit(method="newton", disp=0).params
    model = GLMRegressor("negative_binomial").fit(X, y)
    assert_allclose([*model.coef_, 1 / model.family_.theta], expected[1:], rtol=1e-6)


def test_ridge_agrees_with_scikit_learn():
    X, y, weight = problem("multinomial", 400, 6)
    expected = LogisticRegression(alpha=weight.sum() / 10, solver="newton-cg", tol=1e-12)
    expected.fit(X, y, weight)
    model = GLMClassifier(alpha=0.1).fit(X, y, weight)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-7)
    X, y, _ = problem("gaussian", 50, 700)
    assert_allclose(GLMRegressor(alpha=0.1).fit(X, y).coef_, Ridge(5.0).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_a_sparse_least_squares_lasso_checks_the_columns_left_out(seed):
    X, y, weight = problem("gaussian", 300, 900, seed, density=0.05)
    model = GLMRegressor(alpha=0.03 + 0.005 * seed, l1_ratio=0.5, standardize=True)
    assert_optimal(model.fit(sp.csc_array(X), y, weight), X, y, weight)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "inverse_gaussian", "multinomial"])
@pytest.mark.parametrize(("shape", "density"), [((30, 140), 1.0), ((120, 600), 0.05)])
def test_a_weak_lasso_with_as_many_members_as_rows(name, shape, density):
    X, y, weight = problem(name, *shape, density=density)
    model, data = (
        clone(MODELS[name][0]).set_params(l1_ratio=1),
        X if density == 1 else sp.csr_array(X),
    )
    model.alpha = 0.003 * model.path(data, y, 1, weight).alphas[0]
    assert_optimal(model.fit(data, y, weight), X, y, weight)


def assert_optimal(model, X, y, weight, tolerance=2e-6):
    """Check the KKT conditions with dense NumPy algebra."""
    weight, eta = weight / weight.sum(), X @ np.atleast_2d(model.coef_).T + model.intercept_
    if eta.shape[1] > 1:
        slopes = scipy.special.softmax(eta, axis=1) - np.eye(eta.shape[1])[y]
    else:
        is_estimated = (
            not is_classifier(model) and Likelihood.resolve(model.family, "auto").estimates_extra
        )
        terms = Likelihood(model.family_, model.link_, is_estimated).terms(y, eta)
        slopes = terms[1][:, None]
        assert not is_estimated or abs(weight @ terms[4]) < tolerance
    coef, gradient = np.atleast_2d(model.coef_), slopes.T * weight @ X
    assert not model.fit_intercept or np.abs(weight @ slopes).max() < tolerance
    spread = np.sqrt(weight @ (X - weight @ X) ** 2) if model.standardize else 1.0
    factor = model.alpha * (1.0 if model.penalty_factor is None else model.penalty_factor)
    gradient += factor * (1 - model.l1_ratio) * spread**2 * coef
    lasso = factor * model.l1_ratio * spread
    lower = -np.inf if model.lower_bounds is None else model.lower_bounds
    upper = np.inf if model.upper_bounds is None else model.upper_bounds
    assert ((lower <= coef) & (coef <= upper)).all()
    rising, falling = (
        gradient + np.where(coef >= 0, lasso, -lasso),
        gradient + np.where(coef > 0, lasso, -lasso),
    )
    assert (rising[coef < upper - 1e-14] > -tolerance).all()
    assert (falling[coef > lower + 1e-14] < tolerance).all()


SHAPES = {"tall": (400, 12, 1.0), "wide": (120, 400, 1.0), "sparse": (300, 900, 0.1)}


@pytest.mark.parametrize(("name", "shape"), list(itertools.product(MODELS, SHAPES)))
def test_kkt_conditions(name, shape):
    n, p, density = SHAPES[shape]
    for seed in range(5):
        rng, (X, y, weight) = np.random.default_rng(seed), problem(name, n, p, seed, density)
        model = clone(MODELS[name][0]).set_params(
            l1_ratio=[1.0, 0.5, 0.0, 1.0, 0.1][seed],
            standardize=seed in (1, 3),
            fit_intercept=seed != 3,
            solver="hessian_free" if seed == 2 else "auto",
        )
        if name == "tobit" and p > n:
            model.family = Tobit(0, 2, sigma=1.0)
        if seed in (1, 4):
            model.penalty_factor = np.append([0, 0], rng.uniform(0.5, 2, p - 2))
        if seed in (3, 4):
            model.lower_bounds = rng.choice([-np.inf, -0.05, 0, 1e-4], p)
            model.upper_bounds = rng.choice([np.inf, 0.1], p)
        data = sp.csc_array(X) if shape == "sparse" else X
        top = (
            clone(model)
            .set_params(l1_ratio=model.l1_ratio or 1e-2)
            .path(data, y, 1, weight)
            .alphas[0]
        )
        model.alpha = 0.15 * top
        assert_optimal(model.fit(data, y, weight), X, y, weight)
        assert seed != 0 or 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("name", ["gaussian", "logit", "multinomial"])
def test_kkt_conditions_on_many_rows_and_many_active_columns(name):
    X, y, weight = problem(name, 80_000, 30)
    model = clone(MODELS[name][0]).set_params(alpha=1e-3, l1_ratio=1.0)
    assert_optimal(model.fit(X, y, weight), X, y, weight)
    X, y, weight = problem(name, 100, 900)
    assert_optimal(model.set_params(alpha=0.1, l1_ratio=1e-3).fit(X, y, weight), X, y, weight, 1e-5)


@pytest.mark.parametrize("name", ["poisson", "tobit", "negative_binomial", "multinomial"])
def test_hessian_free_gives_the_newton_fit(name):
    X, y, weight = problem(name, 2000, 30)
    newton = clone(MODELS[name][0]).fit(X, y, weight)
    for data in X, sp.csr_array(X):
        free = clone(newton).set_params(solver="hessian_free").fit(data, y, weight)
        assert_allclose(free.coef_, newton.coef_, atol=1e-6)


def test_a_factor_with_very_many_levels():
    rng = np.random.default_rng(0)
    codes = np.tile(np.arange(100_000), 3)
    y = rng.gamma(5, rng.uniform(1, 3, 100_000)[codes])
    X = pd.DataFrame({"id": pd.Categorical(codes)})
    means = np.bincount(codes, y) / 3
    assert_allclose(GLMRegressor("gamma").fit(X, y).predict(X[:100_000]), means, rtol=1e-4)
    assert (
        0 < np.count_nonzero(GLMRegressor("gamma", alpha=1e-5, l1_ratio=1).fit(X, y).coef_) < 20_000
    )
    with pytest.raises(ValueError, match="at most 5,000 coefficients"):
        GLMRegressor(solver="newton").fit(X, y)


@pytest.mark.parametrize(
    "options", [{}, {"solver": "hessian_free"}, {"alpha": 1e-3, "l1_ratio": 1}]
)
def test_a_fit_that_has_not_converged_says_so(options):
    X, y, _ = problem("poisson", 300, 5)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        GLMRegressor("poisson", max_iter=2, **options).fit(X, y)


def test_a_sigma_that_falls_to_zero_says_so():
    X, y, _ = problem("tobit", 40, 200)
    with pytest.warns(ConvergenceWarning):
        GLMRegressor(Tobit(0, 2), alpha=0.01, l1_ratio=1).fit(X, y)


@pytest.mark.parametrize("p", [90, 400])
def test_a_ridge_uses_its_effective_degrees_of_freedom(p):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, p)), rng.normal(size=100)
    model = GLMRegressor(alpha=2.0).fit(X, y)
    squares = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2 / 100
    freedom = 99 - (squares / (squares + 2)).sum()
    assert model.dispersion_ == pytest.approx(
        ((y - model.predict(X)) ** 2).sum() / freedom, rel=0.02
    )


def test_warm_start_and_progress(capsys):
    X, y, _ = problem("poisson", 300, 5)
    model = GLMRegressor("poisson", warm_start=True, verbose=1).fit(X, y)
    coef, n_iter = model.coef_, model.n_iter_
    assert model.fit(X, y).n_iter_ == 1 < n_iter
    assert_allclose(model.coef_, coef)
    assert "loss=" in capsys.readouterr().err
    X[:, 4] = X[:, 0]
    assert model.fit(X, y).coef_[4] == 0


def many_classes(change, seed=0, n=3000, p=20, k=20):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    eta = X.to_numpy() @ rng.normal(0, p**-0.5, (p, k)) + rng.gumbel(size=(n, k))
    X["area"] = rng.choice(list("abc"), n)
    if change == "aliases":
        X["x3"], X["x7"], X["x19"] = X.x1 - 2 * X.x2, 5.0, X.area == "b"
    elif change == "powers":
        X.iloc[:, :4] = rng.uniform(20, 80, (n, 1)) ** np.arange(1, 5)
    elif change in ("a", "c"):
        eta[X.area == change, 3] = -99
    elif change == "groups":
        eta[np.not_equal.outer(X.x0.to_numpy() > 0, np.arange(k) < k // 2)] = -99
    return X, eta.argmax(axis=1)


@pytest.mark.parametrize("change", [None, "aliases", "powers"])
def test_many_classes_get_the_newton_fit_without_the_hessian(change, monkeypatch):
    X, y = many_classes(change)
    expected = GLMClassifier(solver="newton").fit(X, y)
    monkeypatch.setattr(sweep, "add_pair_grams", None)
    model = GLMClassifier().fit(X, y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-5, atol=1e-6)
    aliased = model.coef_names_[~model.coef_.any(axis=0)].tolist()
    assert aliased == (["x3", "x7", "area[b]"] if change == "aliases" else [])


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("change, name", [("a", "area"), ("c", r"area\[c\], so"), ("groups", "x0")])
def test_separation_among_many_classes(change, name, solver):
    for seed in range(3):
        X, y = many_classes(change, seed, n=1500)
        with pytest.warns(SeparationWarning, match=f"perfectly by {name}"):
            probabilities = GLMClassifier(solver=solver).fit(X, y).predict_proba(X)
        # At the optimum, each class's residuals are orthogonal to the columns.
        residuals = np.eye(20)[y] - probabilities
        assert np.abs(pd.get_dummies(X).to_numpy(float).T @ residuals).max() < 0.02


@pytest.mark.parametrize("name", ["gaussian", "poisson", "logit", "multinomial"])
@pytest.mark.parametrize("change", [None, "repeats", "units", "no intercept"])
def test_a_wide_ridge_is_the_newton_fit(name, change):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(40, 600)), rng.gamma(2, size=40)
    if change == "repeats":
        X[1], X[2] = X[0], 0
    elif change == "units":
        X[:, 0], X[:, 1] = 1.7e9 + 1e7 * X[:, 0], 300 + X[:, 1]
    y = rng.integers(2 if name == "logit" else 3, size=40)
    model = GLMRegressor(name) if name in ("gaussian", "poisson") else GLMClassifier()
    model.set_params(
        alpha=0.05, fit_intercept=change != "no intercept", penalty_factor=rng.uniform(1, 3, 600)
    )
    expected = clone(model).set_params(solver="newton").fit(X, y, weight)
    model.set_params(solver="hessian_free").fit(X, y, weight)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert model.n_iter_ <= 2 or change == "units"


def test_a_slow_descent_ends_by_newton_on_any_threads():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1100, 1200)).cumsum(axis=1), rng.normal(size=1100)
    one, two = (GLMRegressor(alpha=1e-3, n_threads=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(one.coef_, Ridge(1.1).fit(X, y).coef_, atol=1e-6)
    assert one.n_iter_ < 100
