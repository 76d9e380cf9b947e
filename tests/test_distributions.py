"""Predictive distributions and residuals, against SciPy, statsmodels and integration."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import logsumexp

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor
from skglmnn._distributions.tweedie import TweedieLaw
from skglmnn.families import Family, NegativeBinomial, Support, Tobit, Tweedie

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 3000
X = np.random.default_rng(0).uniform(-1, 1, (N, 2))
MEAN, WEIGHT = np.exp(0.5 * X[:, 0] - 1), 1 + np.arange(N) % 4
# From the mean, the dispersion and the weight, to SciPy's distribution of y or of its total.
SCIPY = {
    "gaussian": lambda mu, phi, w: stats.norm(mu, np.sqrt(phi / w)),
    "gamma": lambda mu, phi, w: stats.gamma(w / phi, scale=mu * phi / w),
    "inverse_gaussian": lambda mu, phi, w: stats.invgauss(mu * phi / w, scale=w / phi),
    "poisson": lambda mu, phi, w: stats.poisson(w * mu),
    "binomial": lambda mu, phi, w: stats.binom(w, mu),
    NegativeBinomial(2.0): lambda mu, phi, w: stats.nbinom(2 * w, 2 / (2 + mu)),
}


def draw(family, mean=MEAN, weight=WEIGHT, seed=1):
    rng = np.random.default_rng(seed)
    if family == "tweedie":
        return rng.gamma(
            rng.poisson(2 * np.sqrt(mean) * weight / 0.5), 0.25 * np.sqrt(mean) / weight
        )
    if family == "tobit":
        return np.maximum(np.log(mean) + 1 + rng.normal(size=len(mean)), 0)
    law = SCIPY[family](mean, 0.5, weight)
    return law.rvs(random_state=rng) / (weight if hasattr(law.dist, "pmf") else 1)


@pytest.mark.parametrize("family", SCIPY, ids=str)
def test_matches_scipy(family):
    y = draw(family)
    model = GLMRegressor(family).fit(X, y, WEIGHT)
    law = SCIPY[family](model.predict(X), model.dispersion_, WEIGHT)
    is_count = hasattr(law.dist, "pmf")
    expected = law.ppf([[0.1], [0.9]]) / (WEIGHT if is_count else 1)
    assert_allclose(model.predict_interval(X, 0.8, WEIGHT), expected.T)
    assert_allclose(model.predict_quantile(X, 0.9, WEIGHT), expected[1])
    expected = law.logpmf(np.rint(y * WEIGHT)) if is_count else law.logpdf(y)
    assert_allclose(model.log_likelihood(X, y, WEIGHT), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("family", [*SCIPY, "tweedie", "tobit"], ids=str)
def test_draws_and_quantile_residuals_are_calibrated(family):
    y = draw(family)
    model = GLMRegressor(family, link="log" if family == "binomial" else "auto").fit(X, y, WEIGHT)
    for own in (y, model.sample(X, sample_weight=WEIGHT, random_state=0)):
        residuals = model.residuals(X, own, WEIGHT, "quantile", random_state=5)
        assert stats.kstest(residuals, "norm").pvalue > 0.005
    draws = model.sample(X[:3], 20_000, random_state=0)
    assert_array_equal(draws, model.sample(X[:3], 20_000, random_state=0))
    assert_allclose(draws.mean(axis=1), model.predict(X[:3]), atol=0.02)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.9])
@pytest.mark.parametrize("dispersion", [1e-3, 0.3, 20])
def test_tweedie_matches_the_whole_series(power, dispersion):
    law = TweedieLaw(power, np.array([[2.0]]), dispersion)
    rate, scale, counts = law.rate.item(), law.scale.item(), np.arange(1, 20_000)
    assert rate * law.shape * scale == pytest.approx(2)
    assert rate * law.shape * (1 + law.shape) * scale**2 == pytest.approx(dispersion * 2**power)
    amounts, chances = stats.gamma(counts * law.shape, scale=scale), stats.poisson(rate)
    for q in (1e-9, 0.05, 0.5, 0.95, 1 - 1e-9):
        y = law.quantile(q)
        if q <= chances.pmf(0):
            assert y == 0 and law.log_density(y) == pytest.approx(-rate)
            continue
        below = chances.pmf(0) + chances.pmf(counts) @ amounts.cdf(y.item())
        above = chances.pmf(counts) @ amounts.sf(y.item())
        assert_allclose([below, above], [q, 1 - q], rtol=1e-6)
        expected = logsumexp(chances.logpmf(counts) + amounts.logpdf(y.item()))
        assert_allclose(law.log_density(y), expected, atol=1e-8)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.98, 2.5])
def test_tweedie_quantiles_of_many_rows(power):
    law = TweedieLaw(power, np.geomspace(1e-4, 1e4, 2500)[:, None], 1.0)
    y = law.quantile(0.7)
    assert_allclose(law.tails(y)[2][y > 1e-250], 0.3, rtol=1e-6)
    assert (law.tails(y)[1][y == 0] >= 0.7).all()


@pytest.mark.parametrize("dispersion", [1e-4, 0.3, 100])
def test_the_contour_at_power_three_is_the_inverse_gaussian(dispersion):
    law, exact = (
        TweedieLaw(3, np.array([[2.0]]), dispersion),
        SCIPY["inverse_gaussian"](2, dispersion, 1),
    )
    for q in (1e-9, 0.05, 0.5, 0.95, 1 - 1e-9):
        y = law.quantile(q)
        assert_allclose(np.r_[exact.cdf(y), exact.sf(y)].ravel(), [q, 1 - q], rtol=1e-6)
        assert_allclose(law.log_density(y), exact.logpdf(y), atol=1e-7)


@pytest.mark.parametrize("power", [2.01, 2.5, 5])
@pytest.mark.parametrize("dispersion", [1e-3, 0.3, 5])
def test_tweedie_above_two_has_its_moments(power, dispersion):
    one = TweedieLaw(power, np.array([[2.0]]), dispersion)
    logs = np.linspace(*(np.log(one.quantile(q).item()) for q in (1e-14, 1 - 1e-15)), 2001)
    y, law = np.exp(logs), TweedieLaw(power, np.full(2001, 2.0), dispersion)
    density = np.exp(law.log_density(y)) * y
    moments = integrate.simpson([density, density * y, density * (y - 2) ** 2], x=logs)
    assert_allclose(moments, [1, 2, dispersion * 2**power], rtol=1e-5)
    below = integrate.cumulative_simpson(density, x=logs, initial=0)
    assert_allclose(law.tails(y)[0], below, atol=1e-6)


def test_tweedie_above_two_draws():
    model = GLMRegressor(Tweedie(2.5)).fit(X, draw("gamma"))
    draws = model.sample(X, random_state=0)
    assert stats.kstest(model.residuals(X, draws, kind="quantile"), "norm").pvalue > 0.005
    assert GLMRegressor(Tweedie(2.5)).fit(X, draws).dispersion_ == pytest.approx(
        model.dispersion_, 0.1
    )


def test_tobit():
    y = draw("tobit").clip(max=1.5)
    model = GLMRegressor("tobit").fit(X, y)
    assert_allclose(model.predict_quantile(X), np.maximum(model.predict_link(X), 0))
    model = GLMRegressor(Tobit(0, 1.5)).fit(X, y)
    law = stats.norm(model.predict_link(X), model.family_.sigma)
    expected = np.select([y == 0, y == 1.5], [law.logcdf(0), law.logsf(1.5)], law.logpdf(y))
    assert_allclose(model.log_likelihood(X, y), expected)
    for row in ([[0.0, 0.0]], [[-9.0, 0.0]], [[9.0, 0.0]]):
        law, mean = (
            stats.norm(model.predict_link(row)[0], model.family_.sigma),
            model.predict(row)[0],
        )
        variance = integrate.quad(lambda v, law=law, m=mean: (v - m) ** 2 * law.pdf(v), 0, 1.5)[0]
        variance += mean**2 * law.cdf(0) + (1.5 - mean) ** 2 * law.sf(1.5)
        assert_allclose(model.residuals(row, [1], kind="pearson"), (1 - mean) / variance**0.5)
    assert_array_equal(np.sign(model.residuals(X, y)[y % 1.5 == 0]), np.sign(y[y % 1.5 == 0] - 1))


@pytest.mark.parametrize(
    ("family", "peer"),
    [("poisson", sm.families.Poisson()), ("tweedie", sm.families.Tweedie(var_power=1.5))],
)
def test_residuals_match_statsmodels(family, peer):
    y, weight, rows = draw(family), WEIGHT - 1, WEIGHT > 1
    wild = np.where(rows[:, None], X, np.nan)
    model = GLMRegressor(family).fit(wild, y, weight)
    fit = sm.GLM(y[rows], sm.add_constant(X[rows]), peer, var_weights=weight[rows]).fit(tol=1e-12)
    for kind in ("pearson", "deviance"):
        residuals = model.residuals(wild, y, weight, kind)
        assert_allclose(residuals[rows], getattr(fit, f"resid_{kind}"), atol=1e-6)
        assert np.isnan(residuals[~rows]).all()
    assert_allclose(model.residuals(wild, y, weight, "response")[rows], y[rows] - fit.mu, atol=1e-6)
    assert (model.log_likelihood(wild, y, weight)[~rows] == 0).all()


def test_quantiles_of_huge_counts():
    model = GLMRegressor("poisson").fit(X, 1e10 * MEAN)
    law, found = stats.poisson(model.predict(X[:50])), model.predict_quantile(X[:50], 0.05)
    assert (law.cdf(found) >= 0.05).all() and (law.cdf(found - 1) < 0.05).all()


def test_far_quantile_residuals_stay_exact():
    model = GLMRegressor().fit(X, draw("gaussian"))
    y = model.predict(X[:2]) + np.array([-30, 30]) * np.sqrt(model.dispersion_)
    assert_allclose(model.residuals(X[:2], y, kind="quantile"), [-30, 30])


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]])
def test_classes(labels):
    noise = np.random.default_rng(2).gumbel(size=(N, len(labels)))
    codes = (X[:, :1] * np.arange(len(labels)) + noise).argmax(axis=1)
    y = np.array(labels)[codes]
    model = GLMClassifier(class_weight={labels[0]: 1.1}).fit(X, y)
    expected = model.predict_log_proba(X)[np.arange(N), codes]
    assert_allclose(model.log_likelihood(X, y), expected)
    assert_allclose(model.residuals(X, y) ** 2, -2 * expected)
    errors = np.eye(len(labels))[codes] - model.predict_proba(X)
    assert_allclose(
        model.residuals(X, y, kind="response"), errors[:, 1] if len(labels) == 2 else errors
    )
    shares = (model.sample(X[:1], 20_000, random_state=0)[0, :, None] == labels).mean(axis=0)
    assert_allclose(shares, model.predict_proba(X[:1])[0], atol=0.015)
    residuals = model.residuals(X, model.sample(X, random_state=1), None, "quantile", 0)
    assert stats.kstest(residuals, "norm").pvalue > 0.005
    assert not hasattr(model, "predict_quantile") and not hasattr(model, "predict_interval")


class Geometric(Family):
    support = Support(low=0.0)
    has_dispersion = False

    def variance(self, mu):
        return mu * (1 + mu) if mu > 0 else math.nan

    def unit_deviance(self, y, mu):
        own = y * math.log(y / mu) if y > 0 else 0.0
        return 2 * (own - (1 + y) * math.log((1 + y) / (1 + mu)))


def test_a_users_family(monkeypatch):
    y = draw("poisson", weight=1)
    model, twin = (GLMRegressor(own).fit(X, y) for own in (Geometric(), NegativeBinomial(1.0)))
    assert_allclose(model.summary(X, y).std_err, twin.summary(X, y).std_err, rtol=1e-6)
    assert_allclose(*(own.residuals(X, y, kind="pearson") for own in (model, twin)), atol=1e-6)
    with pytest.raises(ValueError, match="Add a method distribution"):
        model.sample(X)

    def distribution(self, mean, dispersion):
        return stats.geom(1 / (1 + mean), loc=-1)

    monkeypatch.setattr(Geometric, "distribution", distribution, raising=False)
    assert_array_equal(model.predict_interval(X), twin.predict_interval(X))
    assert model.summary(X, y).aic == pytest.approx(twin.summary(X, y).aic)


def test_refusals():
    y = draw("gamma")
    model = GLMRegressor("gamma", link="identity").fit(X, y)
    for call, cause in [
        (lambda: model.predict_quantile(X, 1.0), "q must be"),
        (lambda: model.predict_interval(X, 90), "level must be"),
        (lambda: model.predict_interval([[-9, 0]]), "mean is -"),
        (lambda: model.sample(X, sample_weight=WEIGHT - 1), "zero"),
        (lambda: model.log_likelihood(X, -y), "outside the range"),
        (lambda: model.residuals(X, y, kind="working"), "kind must be"),
        (lambda: GLMRegressor("poisson").fit(X, y).residuals(X, y, kind="quantile"), "whole"),
        (lambda: GLMRegressor().fit(X[:3], y[:3]).sample(X), "exactly"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_network_intervals_cover(family):
    rows = np.random.default_rng(4).uniform(-1, 1, (24_000, 3))
    y = draw(family, np.exp(np.sin(3 * rows[:, 0]) * rows[:, 1]), 1)
    network = DeepGLMNetwork(family=family, random_state=0).fit(rows[:4000], y[:4000])
    low, high = network.predict_interval(rows[4000:]).T
    assert 0.88 <= np.mean((low <= y[4000:]) & (y[4000:] <= high)) <= 0.92


def test_a_network_of_few_rows_warns():
    network = DeepGLMNetwork((4,), family="gaussian", max_iter=3).fit(X[:20], draw("gaussian")[:20])
    with pytest.warns(UserWarning, match="held no rows out"):
        network.predict_interval(X)


def test_network_with_several_targets_or_labels():
    y = np.c_[draw("gaussian"), 50 * draw("gaussian", seed=2)]
    network = DeepGLMNetwork((4,), family="gaussian", max_iter=3, random_state=0).fit(X, y)
    law = stats.norm(network.predict(X), np.sqrt(network.dispersion_))
    assert_allclose(network.predict_interval(X)[..., 1], law.ppf(0.95))
    assert_allclose(network.log_likelihood(X, y), law.logpdf(y))
    assert network.sample(X, 5).shape == (N, 2, 5)
    network = DeepGLMNetwork((4,), max_iter=3, random_state=0).fit(X, labels := (y > 0) * 1)
    chances = network.predict_proba(X)
    assert_allclose(network.log_likelihood(X, labels), stats.bernoulli.logpmf(labels, chances))
    assert_allclose(network.sample(X, 20, random_state=0).mean((0, 2)), chances.mean(0), atol=0.01)


@pytest.mark.parametrize("power, dispersion", [(2.02, 0.5), (2.5, 4), (3.0001, 0.1), (6, 0.02)])
def test_tweedie_draws_by_rejection_follow_the_contour(power, dispersion):
    law = TweedieLaw(power, np.linspace(0.5, 2, 4000)[:, None], dispersion)
    draws = law.sample(np.random.default_rng(0), 1)[0]
    assert stats.kstest(law.tails(draws)[0].ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize("q", [0.001, 0.5, 0.95])
def test_quantiles_of_many_rows_match_scipy_row_by_row(q):
    rng = np.random.default_rng(0)
    X, new, weight = rng.normal(size=(300, 1)), rng.normal(0, 1.2, (3000, 1)), rng.gamma(2, 1, 3000)
    amounts, counts = (
        rng.wald(np.exp(X[:, 0]), 3),
        rng.poisson(np.exp(X[:, 0]) * rng.gamma(2, 1, 300)),
    )

    def check(family, y, weight, law):
        model = GLMRegressor(family).fit(X, y)
        expected = law(model.predict(new), model.dispersion_ / weight).ppf(q)
        given = np.broadcast_to(weight, 3000) if np.ndim(weight) else None
        assert_allclose(model.predict_quantile(new, q, given), expected, rtol=1e-8)

    check("inverse_gaussian", amounts, 1, lambda mean, s: stats.invgauss(mean * s, scale=1 / s))
    check("gamma", amounts, weight, lambda mean, s: stats.gamma(1 / s, scale=mean * s))
    check(
        NegativeBinomial(2), counts.clip(0, 3), 1, lambda mean, _: stats.nbinom(2, 2 / (2 + mean))
    )
    check("binomial", counts > 1, 1, lambda mean, _: stats.binom(1, mean))


def test_many_rows_give_the_same_on_any_threads():
    many, weight = np.tile(X, (40, 1)), np.tile(WEIGHT, 40)
    model = GLMRegressor("gamma").fit(X, y := draw("gamma"), WEIGHT)
    draws = [model.set_params(n_threads=n).sample(many, 2, weight, 0) for n in (1, 3)]
    assert_array_equal(*draws)
    assert len(np.unique(draws[0])) == draws[0].size
    residuals = model.residuals(many, draws[0][:, 1], weight, "quantile")
    assert stats.kstest(residuals, "norm").pvalue > 0.005
    for method in model.log_likelihood, model.residuals:
        assert_allclose(method(many, np.tile(y, 40), weight), np.tile(method(X, y, WEIGHT), 40))
