"""One contract for every family and link: SciPy's densities, and finite differences."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.special
import scipy.stats as st
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.metrics import mean_tweedie_deviance

from skglmnn import DeepGLMNetwork, GLMRegressor
from skglmnn.families import Family, NegativeBinomial, Support, Tobit, Tweedie
from skglmnn.families._likelihood import FAMILIES, Likelihood
from skglmnn.links import LINKS, Link

PAIRS = [(name, link) for name, f in FAMILIES.items() for link in f.links if name != "multinomial"]
PAIRS += [(NegativeBinomial(1.7), "log"), (Tobit(0.2, 0.7), "identity"), (Tweedie(2.6), "log")]


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def reference_loss(likelihood, y, mu):
    family = likelihood.family
    if family.name == "binomial":
        return scipy.special.rel_entr(y, mu) + scipy.special.rel_entr(1 - y, 1 - mu)
    if family.name == "tobit":
        normal, right = st.norm(mu, family.sigma), family.right or np.inf
        inside = np.where(y >= right, normal.logsf(right), normal.logpdf(y))
        return -np.where(y <= family.left, normal.logcdf(family.left), inside)
    if family.name == "negative_binomial":
        theta = family.theta
        loss, least = (-st.nbinom.logpmf(y, theta, theta / (theta + m)) for m in (mu, y))
        return loss if likelihood.estimates_extra else loss - least
    power = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}.get(family.name)
    power = family.power if power is None else power
    return [mean_tweedie_deviance([a], [b], power=power) / 2 for a, b in zip(y, mu, strict=True)]


@pytest.mark.parametrize(("family", "link"), PAIRS, ids=str)
def test_loss_and_derivatives(family, link):
    rng, unfixed = np.random.default_rng(0), Likelihood.resolve(family, link)
    likelihood = unfixed.with_extra(0.3) if unfixed.estimates_extra else unfixed
    mu, y = rng.uniform(0.1, 0.9, (2, 21))
    y[:4] = [0, 1, 0, 1] if likelihood.family.support.closed else y[:4]
    y = np.round(9 * y) if likelihood.family.name == "negative_binomial" else y
    eta = likelihood.link.link(mu)
    terms = likelihood.terms(y, eta)
    assert_allclose(terms[0], reference_loss(likelihood, y, mu), rtol=1e-10, atol=1e-13)
    along_eta = slope(lambda h: likelihood.terms(y, eta + h))
    assert_allclose(terms[1:3], along_eta[:2], rtol=1e-6, atol=1e-8)
    if likelihood.family.name != "tobit":
        assert_allclose(likelihood.mean(eta), mu, rtol=1e-13)
        fisher = slope(lambda h: likelihood.mean(eta + h)) ** 2 / likelihood.family.variance(mu)
        assert_allclose(terms[3], fisher, rtol=1e-6)
    if likelihood.estimates_extra:
        along_extra = slope(lambda h: unfixed.with_extra(0.3 + h).terms(y, eta))
        assert_allclose(terms[4:], along_extra[[0, 4, 1]], rtol=1e-6, atol=1e-8)


def test_multinomial_loss_and_gradient():
    rng, likelihood = np.random.default_rng(0), Likelihood.resolve("multinomial", "auto")
    eta, y = rng.normal(size=(9, 4)) * np.geomspace(1, 1e3, 9)[:, None], rng.integers(0, 4, 9)
    assert_allclose(
        likelihood.loss(y, eta), -scipy.special.log_softmax(eta, 1)[range(9), y], atol=1e-15
    )
    assert_allclose(
        likelihood.probabilities(eta, True), scipy.special.log_softmax(eta, 1), atol=1e-15
    )
    slopes = [slope(lambda h, e=e: likelihood.loss(y, eta + h * e)) for e in np.eye(4)]
    assert_allclose(likelihood.terms(y, eta)[1].reshape(9, 4).T, slopes, atol=1e-7)


@pytest.mark.parametrize(
    ("link", "law"), [("logit", st.logistic), ("probit", st.norm), ("cloglog", st.gumbel_l)]
)
def test_tails_are_exact(link, law):
    likelihood, eta = Likelihood.resolve("binomial", link), np.linspace(-600, 600, 2401)
    expected = np.c_[law.logsf(eta), law.logcdf(eta)]
    assert_allclose(
        likelihood.probabilities(eta, logarithm=True), expected, rtol=1e-11, atol=1e-300
    )
    assert_allclose(likelihood.probabilities(eta), np.exp(expected), rtol=1e-11, atol=1e-300)
    for label in 0, 1:
        terms = likelihood.terms(np.full(len(eta), label), eta)
        assert_allclose(terms[0], -expected[:, label], rtol=1e-11, atol=1e-300)
        assert np.isfinite(terms).all()


def test_tobit_mean_is_that_of_the_censored_normal():
    eta = np.linspace(-4, 6, 7)
    for left, right in (0, None), (None, 1), (-1, 2):
        draws = np.clip(eta[:, None] + 1.5 * st.norm.ppf((np.arange(1e5) + 0.5) / 1e5), left, right)
        likelihood = Likelihood.resolve(Tobit(left, right, 1.5), "auto")
        assert_allclose(likelihood.mean(eta), draws.mean(axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tweedie(0.5), "power must be 0 or at least 1"),
        (lambda: NegativeBinomial(-1), "theta must be a number above 0"),
        (lambda: Tobit(1, 0), "must be below right"),
        (lambda: Likelihood.resolve("poisson", "logit"), "does not suit the poisson"),
        (lambda: Likelihood.resolve("tobit", "log"), "does not suit the tobit"),
        (lambda: Likelihood.resolve("normal", "auto"), "family must be"),
        (lambda: Likelihood.resolve("gamma", "loglog"), "link must be"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@dataclass(frozen=True)
class Overdispersed(Family):
    excess: float = 0.5
    support = Support(low=0.0)

    def variance(self, mu):
        return mu + self.excess * mu**2

    def unit_deviance(self, y, mu):
        own, size = y * math.log(y / mu) if y > 0 else 0.0, 1 / self.excess
        return 2 * (own - (y + size) * math.log((y + size) / (mu + size)))


class Cube(Link):
    link = staticmethod(np.cbrt)

    @staticmethod
    def inverse(eta):
        return eta**3, 3 * eta**2, 6 * eta


@pytest.mark.filterwarnings("ignore:The Power link")
def test_a_users_family_and_link():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(400, 2))
    y = rng.poisson(rng.gamma(2, 0.5, 400) * (1 + X[:, 0]) ** 3)
    family = sm.families.NegativeBinomial(sm.families.links.Power(1 / 3), alpha=0.5)
    expected = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-13)
    model = GLMRegressor(Overdispersed(), link=Cube()).fit(X, y)
    assert_allclose(model.coef_, expected.params[1:], rtol=1e-6)
    network = DeepGLMNetwork(family=Overdispersed(), link=Cube(), random_state=0).fit(X, y)
    assert network.score(X, y) > model.score(X, y) - 0.02
    assert "cube" not in LINKS
