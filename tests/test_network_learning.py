"""What the network learns, and how its training is steered."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, Perceptron, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skglmnn import DeepGLMNetwork

CORNERS = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
XOR = np.array([0, 1, 1, 0])


def network(*layers, **parameters):
    return DeepGLMNetwork(*layers, **{"random_state": 0, **parameters})


@pytest.fixture(scope="module")
def moons():
    return datasets.make_moons(400, noise=0.2, random_state=0)


@pytest.fixture(scope="module")
def friedman():
    X, y = datasets.make_friedman1(3000, noise=1.0, random_state=0)
    return X[:1500], y[:1500], X[1500:], y[1500:]


def test_without_hidden_layers_it_is_the_glm(moons, friedman):
    X, y = moons
    expected = LogisticRegression(alpha=0.01 * len(y), tol=1e-10).fit(X, y)
    fitted = network((), numeric_encoding="none", alpha=0.01).fit(X, y)
    assert_allclose(fitted.output_layer_.coef_, expected.coef_, 1e-5)
    assert_allclose(fitted.predict_proba(X), expected.predict_proba(X), 1e-5)
    options, (X, y, *_) = {"alpha": 0.1, "l1_ratio": 0.5}, friedman
    fitted = network((), family="gaussian", numeric_encoding="none", **options).fit(X, y)
    assert_allclose(fitted.predict(X), ElasticNet(tol=1e-10, **options).fit(X, y).predict(X), 1e-6)


def test_gradient_ascent_reaches_the_glm_and_a_hidden_layer_beats_it(moons):
    X, y = moons
    optimum = log_loss(y, LogisticRegression(alpha=0, tol=1e-10).fit(X, y).predict_proba(X))
    ascent = {
        "solver": "sgd", "momentum": 0.0, "batch_size": len(y), "learning_rate": "constant",
        "learning_rate_init": 1.0, "alpha": 0.0, "numeric_encoding": "none", "max_iter": 1500,
        "early_stopping": False, "tol": 0.0,
    }  # fmt: skip
    assert network((), **ascent).fit(X, y).loss_curve_[-1] == pytest.approx(optimum, rel=1e-5)
    assert network((16,), **ascent).fit(X, y).loss_curve_[-1] < optimum / 3


@pytest.mark.parametrize("layers", ["auto", (8,)])
@pytest.mark.parametrize("encoding", ["auto", "standard"])
def test_learned_features_separate_outer_from_inner(layers, encoding):
    X, y = np.array([[-2.0], [-1], [1], [2]]), np.array([1, 0, 0, 1])
    assert LogisticRegression().fit(X, y).score(X, y) <= 0.75
    assert LogisticRegression().fit(X**2, y).score(X**2, y) == 1
    for seed in range(3):
        features = network(layers, numeric_encoding=encoding, random_state=seed)
        assert make_pipeline(features, LogisticRegression()).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "weights, bias, truth",
    [([1, 1], -1, [0, 0, 0, 1]), ([1, 1], 1, [0, 1, 1, 1]), ([-1, 0], 0, [1, 1, 0, 0])],
    ids=["and", "or", "not"],
)
def test_a_sign_unit_is_a_gate(weights, bias, truth):
    gate = DeepGLMNetwork.from_weights([weights, [1]], [bias, 0], activation="sign")
    assert_array_equal(gate.transform(CORNERS)[:, 0], 2 * np.array(truth) - 1)
    assert_array_equal(gate.predict(CORNERS), truth)


def test_xor_by_set_weights_and_by_training():
    given = DeepGLMNetwork.from_weights(
        [np.ones((2, 2)), [1, -1]], [[1, -1], -1], activation="sign"
    )
    assert_array_equal(given.predict(CORNERS), XOR)
    assert Perceptron().fit(CORNERS, XOR).score(CORNERS, XOR) <= 0.75
    for layers in (("auto", "relu"), ((8,), "tanh"), ((16,), "sign")):
        assert_array_equal(network(*layers).fit(CORNERS, XOR).predict(CORNERS), XOR)


def test_more_sign_units_enclose_a_circle_better():
    X = np.random.default_rng(0).uniform(-2, 2, (40_000, 2))
    for n in (4, 8, 16):
        angles = 2 * np.pi * np.arange(n) / n
        coefs = [-np.array([np.cos(angles), np.sin(angles)]), np.ones(n)]
        polygon = DeepGLMNetwork.from_weights(coefs, [np.ones(n), 1 - n], activation="sign")
        excess = (n * np.tan(np.pi / n) - np.pi) / 16
        assert 1 - polygon.score(X, np.hypot(*X.T) < 1) == pytest.approx(excess, rel=0.2)


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("encoding", ["auto", "standard"])
def test_seven_relu_layers_reach_the_noise_floor(encoding, early_stopping):
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 200)[:, None]
    y = 2 * x[:, 0] + rng.normal(0, 0.33, 200)
    options = {"solver": "rmsprop", "batch_size": 40, "numeric_encoding": encoding}
    options["early_stopping"] = early_stopping
    deep = network((10,) * 7, family="gaussian", linear_skip=False, **options).fit(x, y)
    assert mean_squared_error(2 * x, deep.predict(x)) < 0.1 * 0.33**2


@pytest.mark.parametrize(
    "options",
    [{"solver": name} for name in ("adam", "sgd", "rmsprop", "adadelta", "lbfgs")]
    + [
        {"learning_rate": name}
        for name in ("constant", "invscaling", "adaptive", "linear", "cosine")
    ]
    + [{"batch_size": 1}, {"batch_size": 10**9}, {"dropout": 0.2}, {"shuffle": False}]
    + [{"activation": name} for name in ("logistic", "probit", "softmax", "softplus", "sign")]
    + [{"activation": "exp", "hidden_layer_sizes": 16, "numeric_encoding": "bins"}]
    + [
        {"activation": ["tanh", "relu"], "hidden_layer_sizes": (16, 16)},
        {"solver": "lbfgs", "alpha": 1e-3, "l1_ratio": 1.0},
    ],
    ids=str,
)
def test_every_way_of_training_learns_the_moons(moons, options):
    X, y = moons
    assert network(**{"numeric_encoding": "standard", **options}).fit(X, y).score(X, y) > 0.93


@pytest.mark.parametrize(
    "remedy",
    [{"alpha": 0.01}, {"alpha": 0.003, "l1_ratio": 1.0}, {"weight_elimination": 0.003},
     {"dropout": 0.7}, {"early_stopping": True}],
    ids=str,
)  # fmt: skip
def test_each_regulariser_helps_an_overfitted_network(remedy):
    X, y = datasets.make_moons(2150, noise=0.35, random_state=0)
    options = {"alpha": 0.0, "early_stopping": False, "numeric_encoding": "standard", "tol": 0.0}

    def held_out_loss(**changes):
        fitted = network((64, 64), max_iter=300, n_iter_no_change=300, **{**options, **changes})
        return log_loss(y[150:], fitted.fit(X[:150], y[:150]).predict_proba(X[150:]))

    assert held_out_loss(**remedy) < min(0.7 * held_out_loss(), 0.65)


def test_l1_leaves_useless_columns_exactly_unused(friedman):
    options = {"numeric_encoding": "standard", "learning_rate": "linear", "early_stopping": False}
    fitted = network((16,), family="gaussian", alpha=0.005, l1_ratio=1.0, **options).fit(
        *friedman[:2]
    )
    sizes = np.abs(fitted.coefs_[0])
    assert np.mean(sizes[5:] == 0) > 0.5 and sizes[5:].max() < 0.1 * sizes[[0, 1, 3]].max(1).min()


def test_early_stopping_restores_the_best_weights(friedman):
    X, y, X_val, y_val = friedman
    options = {"family": "gaussian", "numeric_encoding": "standard", "alpha": 0.0, "tol": 0.0}
    stopped = network(max_iter=500, n_iter_no_change=7, **options)
    stopped.fit(X[:200], y[:200], X_val=X_val, y_val=y_val)
    best = int(np.argmin(stopped.validation_curve_)) + 1
    assert stopped.n_iter_ == best + 7 == len(stopped.loss_curve_) == len(stopped.validation_curve_)
    short = network(max_iter=best, n_iter_no_change=7, **options)
    assert_array_equal(
        short.fit(X[:200], y[:200], X_val=X_val, y_val=y_val).predict(X), stopped.predict(X)
    )
    error = mean_squared_error(y_val, stopped.predict(X_val))
    assert error / 2 == pytest.approx(min(stopped.validation_curve_), rel=0.03)


def test_without_validation_it_stops_on_the_training_loss(moons):
    fitted = network(early_stopping=False, tol=0.5, n_iter_no_change=3, max_iter=999).fit(*moons)
    assert fitted.n_iter_ < 30 and fitted.validation_curve_ == []


def test_warm_start_and_partial_fit_carry_on(friedman):
    X, y, X_new, y_new = friedman
    warm = network(family="gaussian", max_iter=3, warm_start=True, linear_skip=False)
    scores = [warm.fit(X, y).score(X_new, y_new) for _ in range(4)]
    assert scores[-1] > max(scores[0], 0.9) and len(warm.loss_curve_) == 12
    assert warm.partial_fit(X, y).score(X_new, y_new) > 0.9
    with pytest.raises(ValueError, match="hidden_layer_sizes has changed"):
        warm.set_params(hidden_layer_sizes=(3,)).fit(X, y)
    streamed = network(family="gaussian")
    for rows in np.split(np.tile(np.arange(1500), 15), 75):
        streamed.partial_fit(X[rows], y[rows])
    assert streamed.score(X_new, y_new) > 0.9


def test_partial_fit_may_start_with_one_row(moons):
    X, y = moons
    streamed = network().partial_fit(X[:1], y[:1], classes=[0, 1])
    for _ in range(30):
        streamed.partial_fit(X, y)
    assert streamed.score(X, y) > 0.93


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_diverging_fit_recovers_or_raises(friedman, family):
    X, y, *_ = friedman
    wild = network(family=family, solver="sgd", learning_rate_init=1e3, numeric_encoding="standard")
    with pytest.warns(ConvergenceWarning, match="diverged"):
        assert np.isfinite(wild.fit(X, np.abs(y)).predict(X)).all()
    with pytest.raises(ValueError, match="diverged"):
        wild.set_params(learning_rate_init=1e30).fit(X, np.abs(y))


def test_verbose_shows_both_losses(moons, capsys):
    network(max_iter=3, verbose=1).fit(*moons)
    assert (
        "3/3" in (shown := capsys.readouterr().err) and "loss=" in shown and "validation=" in shown
    )


def test_the_skip_starts_at_the_glm_and_the_layers_learn_the_rest(friedman):
    X, y, X_new, y_new = friedman
    linear = RidgeCV().fit(X, y).predict(X_new)
    frozen = network(family="gaussian", linear_skip=True, max_iter=1, learning_rate_init=1e-9)
    assert_allclose(frozen.fit(X, y).transform(X_new)[:, -1], linear, atol=0.5)
    assert_allclose(frozen.predict(X_new), linear, atol=0.5)
    assert network(family="gaussian", linear_skip=True).fit(X, y).score(X_new, y_new) > 0.92


def test_defaults_beat_boosting_and_level_off_outside_the_training_range(friedman):
    X, y, X_new, y_new = friedman
    fitted = network(family="gaussian").fit(X, y)
    boosted = HistGradientBoostingRegressor(random_state=0).fit(X, y).predict(X_new)
    assert mean_squared_error(y_new, fitted.predict(X_new)) < 0.8 * mean_squared_error(
        y_new, boosted
    )
    assert_array_equal(fitted.predict(X + 10), fitted.predict(X + 1e9))


def test_defaults_match_ridge_on_small_and_linear_data():
    linear = datasets.make_regression(1000, 10, noise=20, random_state=0)
    for (X, y), size in ((datasets.load_diabetes(return_X_y=True), 330), (linear, 200)):
        errors = np.zeros(2)
        for seed in range(5):
            X_old, X_new, y_old, y_new = train_test_split(X, y, train_size=size, random_state=seed)
            ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 20)))
            for j, model in enumerate((network(family="gaussian"), ridge)):
                errors[j] += mean_squared_error(y_new, model.fit(X_old, y_old).predict(X_new))
        assert errors[0] < 1.02 * errors[1]


@pytest.mark.filterwarnings("error")
def test_logistic_regression_on_the_features_matches_the_network():
    X, y = datasets.make_classification(6000, n_informative=6, n_classes=3, random_state=0)
    pipeline = make_pipeline(network(), LogisticRegression()).fit(X[:3000], y[:3000])
    own, piped = (log_loss(y[3000:], m.predict_proba(X[3000:])) for m in (pipeline[0], pipeline))
    assert piped < 1.03 * own


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cuts, bound", [([0], 0.002), ([-2, -1.5, 0, 0.3, 1.8, 2.3], 0.03)])
def test_logistic_regression_follows_a_network_that_nearly_separates_the_classes(cuts, bound):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 6))
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] / 2 + rng.normal(0, 0.03, 4000), cuts)
    pipeline = make_pipeline(network(), LogisticRegression()).fit(X[:2000], y[:2000])
    own, piped = (model.predict_proba(X[2000:]) for model in (pipeline[0], pipeline))
    assert entropy(own, piped, axis=1).mean() < bound * log_loss(y[2000:], own)
