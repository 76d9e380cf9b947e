"""The default network on small data, as features, in its totals, and in its intervals."""

import time
import warnings

import numpy as np
from common import arguments
from scipy.stats import gmean
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables_data import MANY_CLASSES, TABLES, is_available, load, loss, split

from skglmnn import DeepGLMNetwork
from skglmnn.exceptions import UnseenLevelWarning


def predict(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def small(_):
    grid, linear = (
        np.logspace(-3, 3, 13),
        datasets.make_regression(3200, 10, noise=50, random_state=0),
    )
    logistic = LogisticRegressionCV(alphas=grid[::-1], scoring="neg_log_loss", max_iter=1000)
    for name, (data, size, family, ridge) in {
        "diabetes": (datasets.load_diabetes(return_X_y=True), 0.75, "gaussian", RidgeCV(grid)),
        "breast cancer": (datasets.load_breast_cancer(return_X_y=True), 0.75, "auto", logistic),
        "200 linear rows": (linear, 200, "gaussian", RidgeCV(grid)),
    }.items():
        results = []
        for seed in range(10):
            X, X_new, y, y_new = train_test_split(*data, train_size=size, random_state=seed)
            start = time.process_time()
            ours = DeepGLMNetwork(family=family, random_state=seed, n_threads=1).fit(X, y)
            seconds, peer = time.process_time() - start, make_pipeline(StandardScaler(), ridge)
            losses = [loss(family, y_new, predict(m, X_new)) for m in (ours, peer.fit(X, y))]
            results.append([*losses, seconds])
        ours, peer, seconds = np.transpose(results)
        print(
            f"{name}: {ours.sum() / peer.sum():.3f} of the ridge GLM's deviance "
            f"(worst split {max(ours / peer):.3f}), {np.median(seconds):.2f} s on one core"
        )


def features(folder):
    for name, spec in {**TABLES, **MANY_CLASSES}.items():
        if spec.family == "auto" and is_available(name, folder):
            ratios, n_iter = [], 0
            for fold in range(3):
                X, y, X_new, y_new = split(*load(name, folder), fold)
                piped = make_pipeline(DeepGLMNetwork(random_state=fold), LogisticRegression())
                piped.fit(X, y)
                own, linear = (loss("auto", y_new, predict(m, X_new)) for m in (piped[0], piped))
                ratios.append(linear / own)
                n_iter = max(n_iter, piped[1].n_iter_[0])
            print(
                f"{name}: {gmean(ratios):.3f} of the log loss ({min(ratios):.3f} to "
                f"{max(ratios):.3f}), in at most {n_iter} iterations"
            )


def totals(folder):
    for name in ("bike", "ames", "concrete", "murders", "computers"):
        if is_available(name, folder):
            (X, y), spec = load(name, folder), TABLES[name]
            network = DeepGLMNetwork(family=spec.family, exposure=spec.exposure, random_state=0)
            print(f"{name}: {network.fit(X, y).predict(X).sum() / y.sum():.7f} of the total")


def simulate(family, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5))
    eta = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.3 * X[:, 3] ** 2
    mu = np.exp(0.4 * eta)
    return X, {
        "gaussian": rng.normal(eta, 0.5),
        "tobit": np.maximum(rng.normal(eta + 2, 0.5), 0),
        "gamma": rng.gamma(4, mu / 4),
        "inverse_gaussian": rng.wald(mu, 4),
        "tweedie": rng.gamma(rng.poisson(8 * mu**0.5), mu**0.5 / 8),
    }[family]


def intervals(_):
    for family in ("gaussian", "tobit", "gamma", "inverse_gaussian", "tweedie"):
        for early_stopping in (True, False):
            network, covered = DeepGLMNetwork(family=family, early_stopping=early_stopping), []
            for seed in range(3):
                X, y = simulate(family, 3000, 99 + seed)
                network.set_params(random_state=seed).fit(*simulate(family, 4000, seed))
                low, high = network.predict_interval(X, level=0.9).T
                covered.append((low <= y) & (y <= high))
            print(f"{family}, {early_stopping=}: {np.mean(covered):.1%} covered")


CASES = {"small": small, "features": features, "totals": totals, "intervals": intervals}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UnseenLevelWarning)
    options = arguments(__doc__, CASES)
    for case in options.cases:
        CASES[case](options.data)
