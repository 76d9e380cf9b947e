"""The kernels against a float64 network written here: gradients, and each optimiser's steps."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPClassifier, MLPRegressor

from skglmnn import DeepGLMNetwork
from skglmnn._network import targets
from skglmnn._network.feature_scales import disagreement
from skglmnn._network.fitting import Fit
from skglmnn.families import NegativeBinomial, Tobit

ACTIVATIONS = {
    "identity": lambda z: z,
    "logistic": scipy.special.expit,
    "sigmoid": scipy.special.expit,
    "probit": scipy.special.ndtr,
    "softmax": lambda z: scipy.special.softmax(z, axis=1),
    "exp": np.exp,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "softplus": lambda z: np.logaddexp(z, 0),
    "silu": lambda z: z * scipy.special.expit(z),
    "tanh": np.tanh,
}
PLAIN = {"alpha": 0.0, "learning_rate": "constant", "shuffle": False}


def random_weights(sizes, seed=0):
    rng = np.random.default_rng(seed)
    pairs = list(zip(sizes, sizes[1:], strict=False))
    return [rng.normal(0, 0.5, pair) for pair in pairs] + [rng.normal(0, 0.3, b) for _, b in pairs]


def forward(weights, X, activation):
    n_layers = len(weights) // 2
    for layer in range(n_layers):
        X = X @ weights[layer] + weights[n_layers + layer]
        X = ACTIVATIONS[activation](X) if layer < n_layers - 1 else X
    return X


def differences(loss, weights):
    gradients = [np.zeros_like(part) for part in weights]
    for part, gradient in zip(weights, gradients, strict=True):
        for index in np.ndindex(part.shape):
            for step in (1e-6, -1e-6):
                part[index] += step
                gradient[index] += loss(weights) / (2 * step)
                part[index] -= step
    return gradients


def build(weights, **parameters):
    half = len(weights) // 2
    return DeepGLMNetwork.from_weights(weights[:half], weights[half:], **parameters)


def flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])


def measured_gradient(weights, X, y, weight=None, **parameters):
    """One step of plain gradient descent at a small rate reveals it."""
    settings = {**PLAIN, "solver": "sgd", "momentum": 0.0, "learning_rate_init": 0.1}
    network = build(weights, batch_size=len(X), **{**settings, **parameters})
    network.partial_fit(X, y, sample_weight=weight)
    return (flat(weights) - flat(network.coefs_ + network.intercepts_)) / 0.1


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(1).normal(size=(300, 3))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_and_its_gradient(X, activation):
    weights, y = random_weights([3, 5, 4, 2]), X[:, :2] ** 2
    weights = [part / 3 for part in weights] if activation == "exp" else weights
    options = {"family": "gaussian", "activation": activation}
    assert_allclose(build(weights, **options).predict(X), forward(weights, X, activation), 1e-10)
    expected = differences(lambda w: np.sum((forward(w, X, activation) - y) ** 2) / 600, weights)
    assert_allclose(measured_gradient(weights, X, y, **options), flat(expected), atol=2e-5)


def test_sign_units_learn_through_the_slope_of_tanh(X):
    (W, v, b, c), y = random_weights([3, 4, 1]), X[:, 0]
    errors = np.sign(X @ W + b) @ v + c - y[:, None]
    expected = X.T @ (errors * v.T * (1 - np.tanh(X @ W + b) ** 2)) / len(X)
    measured = measured_gradient([W, v, b, c], X, y, family="gaussian", activation="sign")
    assert_allclose(measured[: W.size], expected.ravel(), atol=1e-5)


LOSSES = {
    "poisson": ({"family": "poisson"}, lambda y, eta: np.exp(eta) - y * eta),
    "gamma": ({"family": "gamma"}, lambda y, eta: (y + 1) * np.exp(-eta) + eta),
    "probit": ({"link": "probit"}, lambda y, eta: -scipy.special.log_ndtr((2 * y - 1) * eta)),
    "negative_binomial": (
        {"family": NegativeBinomial(2.0)},
        lambda y, eta: (y + 2) * np.log(2 + np.exp(eta)) - y * eta,
    ),
    "tobit": (
        {"family": Tobit(sigma=1.0)},
        lambda y, eta: np.where(y > 0, (y - eta) ** 2 / 2, -scipy.special.log_ndtr(-eta)),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradient_of_a_weighted_family(X, name):
    (options, loss), weights = LOSSES[name], random_weights([3, 4, 1])
    y, weight = (X[:, 0] > 0) * 1.0, np.abs(X[:, 1])
    expected = differences(
        lambda w: np.average(loss(y, forward(w, X, "tanh")[:, 0]), weights=weight), weights
    )
    measured = measured_gradient(
        weights, X, y + (name == "gamma"), weight, activation="tanh", **options
    )
    assert_allclose(measured, flat(expected), atol=1e-5)


def test_gradient_of_softmax_with_ridge_and_weight_elimination(X):
    weights, y = random_weights([3, 4, 3]), X.argmax(axis=1)

    def objective(w):
        logs = scipy.special.log_softmax(forward(w, X, "relu"), axis=1)[np.arange(len(y)), y]
        squares = flat(w[:2]) ** 2
        return -logs.mean() + 0.1 / 2 * squares.sum() + 0.05 * np.sum(squares / (1 + squares))

    measured = measured_gradient(weights, X, y, alpha=0.1, weight_elimination=0.05)
    assert_allclose(measured, flat(differences(objective, weights)), atol=1e-5)


@pytest.mark.parametrize("kind", ["bins", "standard", "sparse"])
def test_gradient_of_looked_up_inputs(X, kind):
    """Along random directions, as the tables are reached only through a fit's own parts."""
    rng, y = np.random.default_rng(0), X[:, 0] * X[:, 1]
    data = pd.DataFrame({"a": np.where(X[:, 2] > 1, np.nan, X[:, 0]), "b": X[:, 1].round()})
    data["c"] = rng.choice(list("xyz"), len(X))
    if kind == "sparse":
        data, kind = sp.random_array((len(X), 200), density=0.05, random_state=rng), "none"
    network = DeepGLMNetwork((5,), "tanh", family="gaussian", numeric_encoding=kind)
    fit = Fit(network, *targets.read(network, data, y, None, False)[:2])
    trainee = fit.enrol(fit.courses())[0]
    member, lesson = trainee.member, trainee.course.lesson
    start = rng.normal(0, 0.1, member.shape.size)

    def loss(weights):
        member.weights[:] = weights
        member.shape.fill_knots(member.weights)
        return member.evaluate(lesson)[0] * lesson.total_weight / len(lesson.rows)

    loss(start)
    gradient = member.gradient(lesson)[1]
    for segment in member.segments:
        direction = np.zeros(len(start))
        direction[segment["start"] : segment["stop"]] = 1
        direction *= np.sign(gradient) * rng.random(len(start)) * 1e-3
        change = (loss(start + direction) - loss(start - direction)) / 2
        assert change == pytest.approx(gradient @ direction, rel=0.02) and change > 0


def published_step(solver, g, state, t, rate, nesterov):
    m, v = state
    if solver == "sgd":  # Sutskever et al. 2013
        m = 0.9 * m - rate * g
        return 0.9 * m - rate * g if nesterov else m, (m, v)
    v = 0.8 * v + 0.2 * g**2
    if solver == "rmsprop":  # Tieleman and Hinton 2012
        return -rate * g / (np.sqrt(v) + 1e-4), (m, v)
    if solver == "adadelta":  # Zeiler 2012
        move = -np.sqrt(m + 1e-4) / np.sqrt(v + 1e-4) * g
        return rate * move, (0.8 * m + 0.2 * move**2, v)
    m = 0.7 * m + 0.3 * g  # Kingma and Ba 2015
    return -rate * m / (1 - 0.7**t) / (np.sqrt(v / (1 - 0.8**t)) + 1e-4), (m, v)


@pytest.mark.parametrize(
    "solver, nesterov, schedule",
    [
        ("sgd", False, "constant"), ("sgd", True, "constant"), ("rmsprop", False, "invscaling"),
        ("adadelta", False, "constant"), ("adam", False, "constant"),
    ],
)  # fmt: skip
def test_steps_follow_the_published_formula(X, solver, nesterov, schedule):
    y, w, state, t = X @ [1.0, -2.0, 0.5], np.array([0.3, 0.1, -0.2, 0.4]), (0.0, 0.0), 0
    network = build(
        [w[:3], w[3:]], family="gaussian", solver=solver, nesterovs_momentum=nesterov, beta_1=0.7,
        beta_2=0.8, epsilon=1e-4, learning_rate_init=0.05, batch_size=128,
        **{**PLAIN, "learning_rate": schedule},
    )  # fmt: skip
    design = np.column_stack([X, np.ones(len(X))])
    for epoch in range(3):
        network = copy.deepcopy(network).partial_fit(X, y)
        rate = 0.05 / (epoch + 1) ** 0.5 if schedule == "invscaling" else 0.05
        for rows in np.split(np.arange(len(X)), [128, 256]):
            gradient, t = design[rows].T @ (design[rows] @ w - y[rows]) / len(rows), t + 1
            move, state = published_step(solver, gradient, state, t, rate, nesterov)
            w = w + move
    assert_allclose(flat(network.coefs_ + network.intercepts_), w, atol=1e-5)


def test_dropout_is_unbiased_and_adds_the_variance_of_its_rate():
    X, y = np.ones((50_000, 1)), np.zeros(50_000)
    weights = [np.ones((1, 4)), np.ones((4, 1)), np.zeros(4), np.zeros(1)]
    network = build(weights, family="gaussian", dropout=0.2, learning_rate_init=1e-12)
    assert network.partial_fit(X, y).loss_curve_[0] == pytest.approx((16 + 4 * 0.25) / 2, rel=0.01)
    assert_allclose(network.predict(X[:3]), 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_from_weights_reproduces_scikit_learn(X):
    labels = np.array(["c", "a", "b"])[X.argmax(axis=1)]
    for y, family in ((labels, "auto"), (X[:, 0] > 0, "auto"), ((X > 0) * 1, "binomial")):
        mlp = MLPClassifier((7, 5), activation="tanh", max_iter=5, random_state=0).fit(X, y)
        network = DeepGLMNetwork.from_weights(
            mlp.coefs_, mlp.intercepts_, classes=mlp.classes_, activation="tanh", family=family
        )
        assert_allclose(network.predict_proba(X), mlp.predict_proba(X), 1e-10)
        assert_array_equal(network.predict(X), mlp.predict(X))
    mlp = MLPRegressor(hidden_layer_sizes=6, max_iter=5, random_state=0).fit(X, X)
    network = DeepGLMNetwork.from_weights(mlp.coefs_, mlp.intercepts_, family="gaussian")
    assert_allclose(network.predict(sp.csr_array(X)), mlp.predict(X), 1e-10)
    with pytest.raises(ValueError, match=r"coefs\[1\] has shape"):
        DeepGLMNetwork.from_weights([np.ones((3, 4)), np.ones((5, 1))], [np.ones(4), 0.0])


def test_the_slopes_that_tune_the_feature_scales():
    rng = np.random.default_rng(0)
    roots, ridge = rng.normal(size=(3, 20, 5)), rng.uniform(1, 9, 5)
    given = roots.mT @ roots, *rng.normal(size=(2, 3, 5))
    changes = [
        disagreement(*given, ridge + step)[0] - disagreement(*given, ridge - step)[0]
        for step in 1e-5 * np.eye(5)
    ]
    assert_allclose(disagreement(*given, ridge)[1], np.divide(changes, 2e-5), rtol=1e-6)
