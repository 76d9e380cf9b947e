"""Every family as the output layer: its fit, its GLM, its totals and its spread."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor
from skglmnn.families import Tobit, Tweedie


def draw(family, mu, rng):
    if family == "tweedie":
        return rng.gamma(2 * rng.poisson(4 * mu**0.5), mu**0.5 / 8) if mu.size else mu
    return {
        "gaussian": lambda: rng.normal(mu, 0.5),
        "poisson": lambda: rng.poisson(mu),
        "gamma": lambda: rng.gamma(5, mu / 5),
        "inverse_gaussian": lambda: rng.wald(mu, 10),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mu / 2)),
        "tobit": lambda: np.maximum(rng.normal(mu - 2, 0.5), 0),
    }[family]()


def simulate(family, n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 3))
    mu = np.exp(0.7 + X[:, 0] * X[:, 1] + 0.4 * np.cos(3 * X[:, 2]))
    return X, draw(family, mu, rng), mu


@pytest.mark.parametrize(
    "family, link",
    [
        ("gaussian", "identity"), ("gaussian", "log"), ("poisson", "log"), ("poisson", "identity"),
        ("poisson", "sqrt"), ("gamma", "log"), ("gamma", "inverse"), ("tweedie", "log"),
        ("inverse_gaussian", "inverse_squared"), ("negative_binomial", "log"),
    ],
)  # fmt: skip
def test_it_finds_the_mean_and_ends_in_a_glm(family, link):
    X, y, mu = simulate(family, 3000)
    network = DeepGLMNetwork(family=family, link=link, n_networks=2, random_state=0).fit(X, y)
    predicted = network.predict(X)
    assert np.mean((predicted - mu) ** 2) < 0.15 * mu.var()
    assert isinstance(network.output_layer_, GLMRegressor)
    assert_allclose(network.output_layer_.predict(network.transform(X)), predicted, 1e-9)
    if (family, link) not in (("poisson", "identity"), ("poisson", "sqrt")):
        assert predicted.sum() == pytest.approx(y.sum(), rel=1e-5)


@pytest.mark.parametrize("early_stopping", [True, False])
def test_theta_and_sigma_are_estimated(early_stopping):
    options = {"early_stopping": early_stopping, "random_state": 0, "validation_fraction": 0.2}
    counts = DeepGLMNetwork(family="negative_binomial", **options)
    assert counts.fit(*simulate("negative_binomial", 4000)[:2]).family_.theta == pytest.approx(
        2, 0.2
    )
    censored = DeepGLMNetwork(family=Tobit(), **options).fit(*simulate("tobit", 4000)[:2])
    assert censored.family_.sigma == pytest.approx(0.5, 0.07)
    assert censored.dispersion_ == censored.family_.sigma**2


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_the_dispersion_gives_intervals_that_cover(family, early_stopping):
    network = DeepGLMNetwork(family=family, early_stopping=early_stopping, random_state=0)
    X, y, _ = simulate(family, 20_000, seed=1)
    mu, phi = network.fit(*simulate(family, 3000)[:2]).predict(X), network.dispersion_
    shares = {
        "gaussian": lambda: scipy.stats.norm.cdf(y, mu, phi**0.5),
        "gamma": lambda: scipy.stats.gamma.cdf(y, 1 / phi, scale=mu * phi),
        "inverse_gaussian": lambda: scipy.stats.invgauss.cdf(y, mu * phi, scale=1 / phi),
    }[family]()
    assert 0.88 <= np.mean(np.abs(shares - 0.5) < 0.45) <= 0.92


def test_exposure_and_offset_scale_the_mean():
    (X, _, mu), rng = simulate("poisson", 3000), np.random.default_rng(1)
    known = np.column_stack([rng.normal(0, 0.5, len(X)), rng.uniform(0.1, 9, len(X))])
    X, y = np.hstack([X, known]), rng.poisson(mu * np.exp(known[:, 0]) * known[:, 1])
    network = DeepGLMNetwork(offset=3, exposure=4, random_state=0).fit(X, y)
    predicted = network.predict(X)
    assert_allclose(network.predict(X * [1, 1, 1, 0, 2]), 2 * predicted / np.exp(known[:, 0]))
    assert np.std(predicted / np.exp(known[:, 0]) / known[:, 1] / mu) < 0.1
    features = np.hstack([network.transform(X), known])
    assert_allclose(network.output_layer_.predict(features), predicted)
    assert network.score(X, y) == pytest.approx(network.output_layer_.score(features, y))


@pytest.mark.parametrize("n_classes, link", [(2, "logit"), (2, "cloglog"), (4, "logit")])
def test_classes(n_classes, link):
    X, y, _ = simulate("gaussian", 2000)
    codes = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    labels = np.array(list("dcba"))[codes]
    network = DeepGLMNetwork(link=link, linear_skip=True, random_state=0).fit(X, labels)
    probabilities = network.predict_proba(X)
    assert network.score(X, labels) > 0.3 + 1 / n_classes
    assert isinstance(network.output_layer_, GLMClassifier)
    assert_allclose(network.output_layer_.predict_proba(network.transform(X)), probabilities, 1e-8)
    assert_array_equal(network.classes_[probabilities.argmax(axis=1)], network.predict(X))
    if link == "logit":
        assert_allclose(probabilities.sum(axis=0), np.bincount(codes)[::-1], 1e-5)


def test_class_weight_is_a_weight_on_each_row():
    X, y, _ = simulate("gaussian", 500)
    labels, network = y > 3, DeepGLMNetwork(random_state=0, max_iter=5)
    expected = network.fit(X, labels, np.where(labels, 4.0, 1.0)).predict_proba(X)
    assert_array_equal(
        network.set_params(class_weight={True: 4}).fit(X, labels).predict_proba(X), expected
    )


def test_several_targets_and_several_labels():
    X, y, mu = simulate("gaussian", 2000)
    Y = np.column_stack([1e6 * y, X[:, 0] ** 2])
    network = DeepGLMNetwork(family=Tweedie(0), random_state=0).fit(X, Y)
    assert_allclose(network.dispersion_[0], 0.25e12, 0.2)
    assert np.all(np.var(network.predict(X) - Y, axis=0) < [0.3e12, 0.005])
    for glm, column in zip(network.output_layer_, network.predict(X).T, strict=True):
        assert_allclose(glm.predict(network.transform(X)), column, atol=1e-6)
    labels = np.column_stack([mu > 2, X[:, 0] > 0, X[:, 0] > 9]).astype(int)
    network = DeepGLMNetwork(random_state=0).fit(X, labels)
    assert network.score(X, labels) > 0.93 and len(network.output_layer_) == 3
    assert_allclose(np.exp(network.predict_log_proba(X)), network.predict_proba(X))


def test_exposures_of_very_different_sizes():
    (X, _, rate), rng = simulate("poisson", 6000), np.random.default_rng(1)
    population = np.exp(rng.normal(0, 2, len(X)))
    X, y = np.column_stack([X, population]), rng.poisson(rate * population)
    predicted = DeepGLMNetwork(exposure=3, random_state=0).fit(X, y).predict(X)
    assert np.average((predicted / population / rate - 1) ** 2, weights=population) < 0.04**2
