"""Lasso fits, paths and cross-validation beside skglm, celer, adelie, glum and scikit-learn.

Set ADELIE_PYTHON to the interpreter of an environment with adelie to include it.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import celer
import glum
import numpy as np
import pandas as pd
import scipy.sparse as sp
import skglm
from common import arguments
from glm import GLUM_FAMILIES, glum_model, our_model, ridge_race
from glm_data import correlated, policies, target, texts
from glm_race import SelfTimed, fitted, objective, race
from sklearn import linear_model
from sklearn.model_selection import KFold

from skglmnn import GLMClassifierCV, GLMRegressor, GLMRegressorCV

FAMILIES = "gaussian", "logit", "poisson"


def by_adelie(family, X, y, alphas):
    def run(tol):
        with tempfile.TemporaryDirectory() as name:
            folder, worker = Path(name), Path(__file__).with_name("adelie_worker.py")
            sp.save_npz(folder / "X", X, False) if sp.issparse(X) else np.save(folder / "X", X)
            np.save(folder / "y", y)
            np.save(folder / "alphas", alphas)
            # Its tolerance is on a squared change.
            command = [os.environ["ADELIE_PYTHON"], worker, name, family, str(tol * 1e-4)]
            try:
                subprocess.run(command, check=True, timeout=30)
            except subprocess.TimeoutExpired:  # it can cycle on a Poisson loss
                return SelfTimed(
                    np.inf, (np.zeros(len(alphas)), np.zeros((len(alphas), X.shape[1])))
                )
            out = np.load(folder / "out.npz")
            return SelfTimed(float(out["seconds"]), (out["intercepts"], out["coefs"]))

    return {"adelie": run} if "ADELIE_PYTHON" in os.environ else {}


def skglm_model(family, alpha, tol):
    options = {"tol": tol * 0.1, "warm_start": True}
    if family == "gaussian":
        return skglm.Lasso(alpha, **options)
    if family == "logit":
        return skglm.SparseLogisticRegression(alpha, max_iter=100, **options)
    solver = skglm.solvers.ProxNewton(max_iter=100, **options)
    return skglm.GeneralizedLinearEstimator(
        skglm.datafits.Poisson(), skglm.penalties.L1(alpha), solver
    )


def one_by_one(make, X, y, alphas):
    """Follow a path by refitting one warm-started model."""
    model, results = make(alphas[0]), []
    for alpha in alphas:
        vars(model).update(make(alpha).get_params(deep=False))
        intercept, coef = fitted(model, X, y)
        results.append((np.squeeze(intercept).copy(), np.squeeze(coef).copy()))
    return list(zip(*results, strict=True))


def lasso_peers(family, X, y, alphas):
    columns = X.tocsc() if sp.issparse(X) else np.asfortranarray(X)

    def refit(make, data=columns):
        return lambda tol: one_by_one(lambda alpha: make(alpha, tol), data, y, alphas)

    def by_path(function, **options):
        def run(tol):
            means = columns.mean(axis=0)
            coefs = function(columns - means, y - y.mean(), alphas=alphas, tol=tol, **options)[1]
            return y.mean() - means @ coefs, coefs.T

        return run

    def newton_cd(alpha, tol):
        options = {"l1_ratio": 1, "tol": tol, "warm_start": True}
        if family == "poisson":
            return linear_model.PoissonRegressor(alpha=alpha, **options)
        return linear_model.LogisticRegression(alpha=alpha * len(y), **options)

    peers = by_adelie(family, X, y, alphas)
    peers["skglm"] = refit(lambda alpha, tol: skglm_model(family, alpha, tol))
    refit(lambda alpha, tol: skglm_model(family, alphas[0], tol))(1.0)  # compiles it
    if family == "gaussian":
        peers["sklearn"] = by_path(linear_model.lasso_path, max_iter=100_000)
        peers["celer"] = by_path(
            lambda *data, **options: celer.celer_path(*data, "lasso", **options)
        )
    else:
        peers["sklearn"] = refit(newton_cd)
    if X.shape[0] > X.shape[1]:
        options = {"l1_ratio": 1, "warm_start": True}
        by_glum = refit(lambda alpha, tol: glum_model(family, tol, alpha=alpha, **options), X)
        peers = {"glum": by_glum, **peers}
    return peers


def lasso_race(work, family, X, y, ratios, goal):
    model = our_model(family, l1_ratio=1.0)
    alphas = model.path(X, y, 1).alphas[0] * np.atleast_1d(ratios)

    def ours():
        if len(alphas) == 1:
            return [[part] for part in fitted(model.set_params(alpha=alphas[0]), X, y)]
        path = model.path(X, y, alphas)
        return path.intercepts, path.coefs

    def score(intercepts, coefs):
        fits = zip(alphas, intercepts, coefs, strict=True)
        return np.mean([objective(family, X, y, alpha, 1.0)(*fit) for alpha, *fit in fits])

    race(work, ours, lasso_peers(family, X, y, alphas), score, goal)


def wide_problems():
    X = correlated(1000, 10_000)
    return ((family, X, target(X, family, 50, signal=1.2)) for family in FAMILIES)


def wide(folder):
    for family, X, y in wide_problems():
        for ratio in 0.1, 0.02:
            lasso_race(f"1,000 x 10,000 {family}, {ratio} of max", family, X, y, ratio, 2)


def path(folder):
    for family, X, y in wide_problems():
        lasso_race(f"1,000 x 10,000 {family}, path", family, X, y, np.geomspace(1, 0.01, 100), 2)


def text(folder):
    X, labels = texts(folder)
    y, alpha, solvers = (labels < 10).astype(int), 0.1 / len(labels), ("newton-cg", "lbfgs")
    ridge_race("text, 2 classes, ridge", "logit", X, y, 2, alpha, solvers=solvers)
    lasso_race("text, 2 classes, lasso", "logit", X, y, 0.02, 2)
    ridge_race("text, 20 classes, ridge", "multinomial", X, labels, 2, alpha, solvers=solvers)


def tall(folder):
    X = correlated(500_000, 50)
    for family in FAMILIES:
        lasso_race(f"500,000 x 50 {family} lasso", family, X, target(X, family, 20), 0.01, 6)
    frame, counts, _ = policies(folder)
    exposure, factors = frame["Exposure"].to_numpy(), frame.drop(columns="Exposure")
    encoded = sp.hstack(
        [sp.csr_array(pd.get_dummies(factors[[name]], dtype=float)) for name in factors]
    )
    options = {"alpha": 1e-4, "l1_ratio": 1.0}
    race(
        "policies as a frame, poisson lasso",
        lambda: fitted(GLMRegressor("poisson", **options), factors, counts / exposure, exposure),
        {
            "glum": lambda tol: fitted(
                glum_model("poisson", tol, **options), factors, counts / exposure, exposure
            )
        },
        objective("poisson", encoded.tocsr(), counts / exposure, 1e-4, 1.0, exposure),
        6,
    )


def cv_race(work, family, X, y, n_alphas):
    """Each contestant is judged by the objective of its final fit, at the alpha that it chose."""
    folds, n = KFold(5), len(y)
    alphas = our_model(family, l1_ratio=1.0).path(X, y, n_alphas).alphas

    def chosen(model, read=lambda model: model.alpha_):
        return (*fitted(model, X, y), read(model))

    def excess(intercept, coef, alpha):
        score = objective(family, X, y, alpha, 1.0)
        return score(intercept, coef) / score(
            *fitted(our_model(family, alpha=alpha, l1_ratio=1), X, y)
        )

    def by_sklearn(tol):
        options = {"cv": folds, "tol": tol, "n_jobs": 2, "max_iter": 100_000}
        if family == "gaussian":
            return chosen(linear_model.LassoCV(alphas=alphas, **options))
        options.update(l1_ratios=[1], scoring="neg_log_loss")
        model = linear_model.LogisticRegressionCV(alphas=n * alphas, **options)
        return chosen(model, lambda model: model.alpha_ / n)

    def by_glum(tol):
        options = {"alphas": alphas, "l1_ratio": 1, "cv": folds, "gradient_tol": tol, "n_jobs": 2}
        return chosen(glum.GeneralizedLinearRegressorCV(family=GLUM_FAMILIES[family], **options))

    peers = {"sklearn": by_sklearn}
    if family != "gaussian" and n > X.shape[1]:
        peers["glum"] = by_glum
    kind = GLMRegressorCV if family == "gaussian" else GLMClassifierCV
    race(work, lambda: chosen(kind(alphas=alphas, cv=folds, standardize=False)), peers, excess, 4)


def cv_case(shape, n_active, family):
    def run(folder):
        X = correlated(*shape)
        y = target(X, family, n_active, signal=1.2)
        cv_race(f"{shape[0]:,} x {shape[1]:,} {family}, 5-fold path", family, X, y, 100)

    return run


MEMORY = """
import numpy as np, scipy.sparse as sp, time
from skglmnn import GLMClassifier
rng = np.random.default_rng(0)
columns = rng.integers(0, 10_000, (100_000, 100), dtype=np.int32)
columns += np.arange(100, dtype=np.int32) * 10_000
X = sp.csr_array((rng.random(10**7), columns.ravel(), np.arange(100_001, dtype=np.int32) * 100))
y = X @ (rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < 0.02)) > 0
model = GLMClassifier(l1_ratio=1.0)
model.alpha, start = 0.2 * model.path(X, y, 1).alphas[0], time.perf_counter()
print(np.count_nonzero(model.fit(X, y).coef_), f"non-zeros in {time.perf_counter() - start:.1f} s")
"""


def memory(folder):
    subprocess.run([sys.executable, "-c", MEMORY], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"100,000 x 1,000,000 sparse: the process peaks at {peak:.0f} MB (target 1,000)")


CASES = {
    **{case.__name__: case for case in (memory, wide, path, text, tall)},
    **{f"cv_tall_{name}": cv_case((200_000, 50), 20, name) for name in FAMILIES[:2]},
    **{f"cv_wide_{name}": cv_case((1000, 10_000), 50, name) for name in FAMILIES[:2]},
}

if __name__ == "__main__":
    parsed = arguments(__doc__, CASES)
    for name in parsed.cases:
        CASES[name](parsed.data)
