"""Paths give the single fits, and cross-validation chooses as GridSearchCV does."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import lasso_path
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from skglmnn import GLMClassifier, GLMClassifierCV, GLMRegressor, GLMRegressorCV

pytestmark = pytest.mark.filterwarnings("error", "ignore::skglmnn.UnseenLevelWarning")


def counts(n=200, p=8):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p)
    return X, rng.poisson(np.exp(X[:, 0] / 3 - X[:, 1] / 2)), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("shape", [(200, 8), (60, 300), (300, 4000)])
def test_the_lasso_path_is_scikit_learns(shape):
    X, y, _ = counts(*shape)
    path = GLMRegressor(l1_ratio=1).path(X, y, 20, alpha_min_ratio=0.05)
    options = {"alphas": 20, "eps": 0.05, "tol": 1e-13, "max_iter": 10**6}
    alphas, coefs, _ = lasso_path(X - X.mean(axis=0), y - y.mean(), **options)
    assert_allclose(path.alphas, alphas)
    assert_allclose(path.coefs, coefs.T, atol=1e-6)
    assert_allclose(path.intercepts, y.mean() - path.coefs @ X.mean(axis=0), atol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("p", [8, 250])
@pytest.mark.parametrize(
    "model",
    [
        GLMRegressor("poisson", l1_ratio=1.0, offset=2, penalty_factor={3: 0}),
        GLMRegressor("negative_binomial", l1_ratio=0.5, standardize=True),
        GLMRegressor(l1_ratio=0.3, lower_bounds=0),
        GLMClassifier(l1_ratio=1.0),
    ],
    ids=str,
)
def test_a_path_starts_at_zero_and_gives_the_single_fits(model, p, convert):
    X, y, weight = counts(p=p)
    X, y = convert(X), np.minimum(y, 2) if isinstance(model, GLMClassifier) else y
    path = model.path(X, y, 8, weight, alpha_min_ratio=0.1)
    assert sp.issparse(path.coefs) == sp.issparse(X)
    assert not hasattr(model, "coef_")
    coefs, n_free = (
        path.coefs.toarray() if sp.issparse(X) else path.coefs,
        len(model.penalty_factor or ()),
    )
    assert np.count_nonzero(coefs[0]) == n_free
    just_below = clone(model).set_params(alpha=0.999 * path.alphas[0]).fit(X, y, weight)
    assert np.count_nonzero(just_below.coef_) > n_free
    for index in 0, 4, 7:
        single = clone(model).set_params(alpha=path.alphas[index]).fit(X, y, weight)
        assert_allclose(coefs[index], single.coef_, atol=1e-6)
        assert_allclose(path.intercepts[index], single.intercept_, atol=1e-6)


def test_ridge_paths_and_given_alphas():
    X, y, _ = counts()
    top = GLMRegressor("poisson", l1_ratio=1).path(X, y, 1).alphas[0]
    assert GLMRegressor("poisson").path(X, y).alphas[0] == pytest.approx(1000 * top)
    for l1_ratio in 0, 1:
        path = GLMRegressor("poisson", l1_ratio=l1_ratio).path(X, y, [0.01, 0.0, 0.2])
        for alpha, coef in zip([0.01, 0.0, 0.2], path.coefs, strict=True):
            single = GLMRegressor("poisson", alpha=alpha, l1_ratio=l1_ratio).fit(X, y)
            assert_allclose(coef, single.coef_, atol=1e-7)
    with pytest.raises(ValueError, match="alphas must be"):
        GLMRegressor().path(X, y, [-1.0])


@pytest.mark.parametrize(
    ("search", "single", "scoring"),
    [
        (
            GLMRegressorCV("poisson", exposure="years"),
            GLMRegressor("poisson", exposure="years"),
            "neg_mean_poisson_deviance",
        ),
        (
            GLMRegressorCV(scoring="neg_mean_absolute_error"),
            GLMRegressor(),
            "neg_mean_absolute_error",
        ),
        (
            GLMClassifierCV(class_weight="balanced"),
            GLMClassifier(class_weight="balanced"),
            "neg_log_loss",
        ),
    ],
    ids=["poisson", "scorer", "classes"],
)
def test_the_choice_is_grid_searchs(search, single, scoring):
    X, y, weight = counts()
    X = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(years=weight, area=["rare"] + ["a"] * 99 + ["b"] * 100)
    )
    y = np.minimum(y, 2) if isinstance(single, GLMClassifier) else y
    folds, groups, alphas = GroupKFold(3), np.arange(len(y)) % 7, np.geomspace(0.3, 0.003, 6)
    search.set_params(alphas=alphas, l1_ratio=[0.0, 1.0], cv=folds).fit(X, y, groups=groups)
    grid = {"l1_ratio": [0.0, 1.0], "alpha": alphas, "standardize": [True]}
    expected = GridSearchCV(single, grid, scoring=scoring, cv=folds).fit(X, y, groups=groups)
    scores = expected.cv_results_["mean_test_score"].reshape(6, 2).T
    assert_allclose(
        search.cv_scores_.mean(axis=2), scores * (1 + ("log_loss" in scoring)), rtol=1e-6
    )
    assert (search.alpha_, search.l1_ratio_) == (
        expected.best_params_["alpha"],
        expected.best_params_["l1_ratio"],
    )
    assert_allclose(search.coef_, expected.best_estimator_.coef_, atol=1e-7)


def test_one_standard_error_threads_and_progress(capsys):
    X, y, weight = counts()
    best = GLMRegressorCV("poisson", alphas=30, cv=KFold(5), n_threads=1).fit(X, y, weight)
    wary = clone(best).set_params(one_standard_error=True, n_threads=3, verbose=1).fit(X, y, weight)
    assert_array_equal(wary.cv_scores_, best.cv_scores_)
    scores = best.cv_scores_[0]
    means, top = scores.mean(axis=1), scores.mean(axis=1).argmax()
    within = means >= means[top] - scores[top].std(ddof=1) / np.sqrt(5)
    assert wary.alpha_ == best.alphas_[0][within].max() > best.alpha_
    assert "150/150" in capsys.readouterr().err


def test_select_from_model():
    X, y, _ = counts(2000)
    for model in (
        GLMRegressor("poisson", alpha=0.15, l1_ratio=1),
        GLMRegressorCV("poisson", one_standard_error=True),
    ):
        assert_array_equal(SelectFromModel(model).fit(X, y).get_support(indices=True), [0, 1])


@pytest.mark.parametrize("seed", range(12))
def test_a_least_squares_path_is_its_fits_one_by_one(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([15, 60, 300]), rng.integers(2, 30)
    X = rng.normal(size=(n, p)).cumsum(axis=1) * rng.lognormal(size=p) + 20 * (seed % 2)
    X[:, -1] = X[:, 0] if seed % 3 == 0 else X[:, -1]
    y, weight = X[:, :4].sum(axis=1) + rng.normal(size=n), rng.gamma(2, size=n)
    factors = np.append([0.0, 2.0] if seed % 4 == 1 else [1.0, 1.0], np.ones(p - 2))
    model = GLMRegressor(
        l1_ratio=[1, 1, 0.5, 0][seed // 3], fit_intercept=seed % 5 > 0, penalty_factor=factors
    )
    if seed % 3 == 2:
        model.set_params(lower_bounds={0: 0}, upper_bounds={p - 1: 0})
    path = model.path(X, y, 20, weight)
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        model.set_params(alpha=alpha, tol=1e-12).fit(X, y, weight)
        assert_allclose(X @ coef + intercept, model.predict(X), atol=1e-6 * y.std())
    model.set_params(tol=None).fit(X, y, weight)
    assert_allclose(X @ coef + intercept, model.predict(X), atol=1e-6 * y.std())
