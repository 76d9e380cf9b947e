"""Marginal effects and intervals for the mean, against statsmodels and finite differences."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor, UnseenLevelWarning
from skglmnn._inference import sums
from skglmnn.families import Tobit

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
rng = np.random.default_rng(0)
N = 400
FRAME = pd.DataFrame(
    {"a": rng.normal(size=N), "area": rng.choice(list("ABC"), N), "b": rng.normal(3, 1, N)}
)
ETA = 0.5 * FRAME["a"].to_numpy() + (FRAME["area"] == "B").to_numpy() * 0.6
BINARY, COUNTS = (ETA + rng.normal(size=N) > 0.3).astype(int), rng.poisson(np.exp(ETA))
CLASSES = (np.outer(ETA, [0, 1, -1]) + rng.gumbel(size=(N, 3))).argmax(axis=1)
CENSORED, AMOUNTS = (ETA + rng.normal(size=N)).clip(0, 1.5), rng.gamma(4, np.exp(ETA / 3) / 4)


@pytest.mark.parametrize(
    ("model", "peer", "y"),
    [
        (GLMClassifier(), sm.Logit, BINARY),
        (GLMClassifier(link="probit"), sm.Probit, BINARY),
        (GLMRegressor("poisson"), sm.Poisson, COUNTS),
        (GLMClassifier(), sm.MNLogit, CLASSES),
    ],
)
def test_slopes_match_statsmodels(model, peer, y):
    X = FRAME[["a", "b"]].to_numpy()
    expected = peer(y, sm.add_constant(X)).fit(disp=0).get_margeff()
    for own in (X, sp.csr_array(X)):
        effects = model.fit(own, y).marginal_effects(own, y, information="observed")
        assert_allclose(effects.effect, expected.margeff.T.ravel(), rtol=1e-6)
        assert_allclose(effects.std_err, expected.margeff_se.T.ravel(), rtol=1e-5)


def test_a_contrast_matches_statsmodels():
    frame = FRAME.assign(area=np.where(FRAME["area"] == "B", "B", "A"))
    design = sm.add_constant(frame.assign(area=(frame["area"] == "B") * 1.0).to_numpy())
    expected = sm.Logit(BINARY, design).fit(disp=0, cov_type="HC0").get_margeff(dummy=True)
    effects = GLMClassifier().fit(frame, BINARY).marginal_effects(frame, BINARY, cov_type="HC0")
    assert effects.names.tolist() == ["a", "area[B]", "b"]
    assert_allclose(effects.conf_int, expected.conf_int(), rtol=1e-5)


def means(model, frame):
    values = getattr(model, "predict_proba", model.predict)(frame).reshape(len(frame), -1)
    return values[:, 1:] if len(getattr(model, "classes_", ())) == 2 else values


def effects_by_prediction(model, weight):
    def average(**columns):
        return np.average(means(model, FRAME.assign(**columns)), axis=0, weights=weight)

    a, b = (
        (average(**{c: FRAME[c] + 1e-4}) - average(**{c: FRAME[c] - 1e-4})) / 2e-4 for c in "ab"
    )
    contrasts = [average(area=level) - average(area="A") for level in "BC"]
    return np.array([a, *contrasts, b]).T.ravel()


def delta_method(function, model, summary):
    """Differentiate along each direction of the covariance, sigma's included."""
    uncertainty, changes = summary._uncertainty, []
    for index in range(uncertainty.root.shape[-1]):
        ends = []
        for step in (1e-3, -1e-3):
            moved, change = copy.deepcopy(model), step * uncertainty.root[..., index]
            moved.coef_ += change[1:].T.reshape(moved.coef_.shape)
            moved.intercept_ += change[0].reshape(np.shape(moved.intercept_))
            if isinstance(model.family_, Tobit):
                sigma = model.family_.sigma * np.exp(step * uncertainty.extra[0, index])
                moved.family_ = dataclasses.replace(model.family_, sigma=sigma)
            ends.append(function(copy.copy(moved)))
        changes.append((ends[0] - ends[1]) / 2e-3)
    return np.linalg.norm(changes, axis=0)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (GLMClassifier(link="probit"), BINARY),
        (GLMClassifier(), CLASSES),
        (GLMRegressor(Tobit(0, 1.5)), CENSORED),
        (GLMRegressor("gamma", link="inverse"), AMOUNTS),
        (GLMRegressor("poisson", alpha=0.1), COUNTS),
    ],
)
def test_effects_match_finite_differences(model, y, monkeypatch):
    weight = np.arange(N) % 3
    summary = model.fit(FRAME, y, weight).summary(FRAME, y, weight)
    monkeypatch.setattr(sums, "_BLOCK_CELLS", 150)
    effects = summary.marginal_effects(FRAME, weight)
    monkeypatch.undo()
    assert_allclose(effects.effect, effects_by_prediction(model, weight), rtol=1e-6)
    errors = delta_method(lambda m: m.marginal_effects(FRAME, None, weight).effect, model, summary)
    assert_allclose(effects.std_err, errors, rtol=1e-5)


def test_a_factor_alone_gives_the_contrasts_of_its_means():
    effects = (
        GLMRegressor("gamma")
        .fit(FRAME[["area"]], AMOUNTS)
        .marginal_effects(FRAME[["area"]], AMOUNTS)
    )
    by_area = pd.Series(AMOUNTS).groupby(FRAME["area"]).mean().to_numpy()
    assert_allclose(effects.effect, by_area[1:] - by_area[0], rtol=1e-6)


def test_aliased_columns_get_no_effect():
    frame = FRAME.assign(twice=2 * FRAME["a"])
    effects = GLMRegressor("poisson").fit(frame, COUNTS).marginal_effects(frame)
    assert np.isnan(effects.effect).tolist() == [False] * 4 + [True]


def test_mean_interval_matches_statsmodels():
    frame = FRAME.assign(years=np.linspace(0.5, 2, N))
    peer = sm.GLM.from_formula(
        "y ~ a + area + b", frame.assign(y=COUNTS), family=sm.families.Poisson(),
        exposure=frame["years"],
    ).fit()  # fmt: skip
    model = GLMRegressor("poisson", exposure="years").fit(frame, COUNTS)
    summary, new = model.summary(frame, COUNTS), frame[:50].assign(a=2.0)
    expected = peer.get_prediction(new, exposure=new["years"].to_numpy()).conf_int(alpha=0.2)
    assert_allclose(summary.mean_interval(new, 0.8), expected, rtol=1e-6)
    with pytest.warns(UnseenLevelWarning):
        low, high = summary.mean_interval(unseen := new.assign(area="Z")).T
        assert_allclose(np.sqrt(low * high), model.predict(unseen))


def test_mean_interval_of_classes_and_tobit():
    model, new = GLMClassifier().fit(FRAME, CLASSES), FRAME[:5]
    summary = model.summary(FRAME, CLASSES)
    errors = delta_method(lambda m: logit(m.predict_proba(new)), model, summary)
    expected = expit(logit(model.predict_proba(new)) + 1.959964 * errors)
    assert_allclose(summary.mean_interval(new)[..., 1], expected, rtol=1e-6)
    model = GLMRegressor(Tobit(0, 1.5)).fit(FRAME, CENSORED)
    summary = model.summary(FRAME, CENSORED)
    widths = np.diff(summary.mean_interval(new, 0.01))[:, 0] / (2 * 0.01253347)
    assert_allclose(widths, delta_method(lambda m: m.predict(new), model, summary), rtol=1e-5)


def test_mean_interval_is_open_at_a_pole():
    X = FRAME[["a"]].to_numpy()
    model = GLMRegressor("gamma", link="inverse").fit(X, AMOUNTS)
    near_pole = [[-0.99 * model.intercept_ / model.coef_[0]]]
    [[low, high]] = model.summary(X, AMOUNTS).mean_interval(near_pole)
    assert 0 < low < model.predict(near_pole)[0] and high == np.inf


def test_intervals_cover():
    generator, hits = np.random.default_rng(3), []
    for _ in range(1000):
        X = generator.normal(size=(1000, 9))
        y = generator.gamma(3, np.exp(0.2 * X.sum(axis=1)) / 3)
        low, high = GLMRegressor("gamma").fit(X, y).summary(X, y).conf_int[1:].T
        hits.append((low < 0.2) & (high > 0.2))
    assert 0.94 <= np.mean(hits) <= 0.96


@pytest.mark.parametrize(
    ("family", "y"), [("auto", BINARY), ("auto", CLASSES), ("gaussian", np.c_[CENSORED, AMOUNTS])]
)
def test_network_effects(family, y):
    network = DeepGLMNetwork(
        (8,), "tanh", family=family, numeric_encoding="standard", max_iter=5, random_state=0
    ).fit(FRAME, y)
    weight = np.arange(N) % 3
    effects = network.marginal_effects(FRAME, sample_weight=weight)
    assert_allclose(effects.effect, effects_by_prediction(network, weight), rtol=1e-3, atol=1e-6)
    assert np.isnan(effects.std_err).all() and not hasattr(network, "summary")


def test_network_slope_of_a_flag_with_gaps():
    flag = np.where(np.arange(N) % 10, np.arange(N) % 2, np.nan)
    X, y = np.c_[flag, FRAME["a"]], 3 * np.nan_to_num(flag) + 0.1 * AMOUNTS
    network = DeepGLMNetwork((), family="gaussian", numeric_encoding="standard").fit(X, y)
    assert network.marginal_effects(X).effect[0] == pytest.approx(3, abs=0.02)
