"""Every public method, family and format, at 200 rows and a million, beside the nearest peer.

Prints each case under 2x as it comes, then the range of ratios for each method. Peers run at
their defaults, so `glm.py` and `network.py` are the races at equal objectives.
"""

import collections
import functools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import arguments, best_time, report
from corners_peers import (
    FAMILIES,
    GENERATOR,
    MLP_FAMILIES,
    STEPS,
    glm_peer,
    network_peer,
    search_peers,
    statsmodels_fit,
    with_intercept,
)
from glm_data import correlated, target
from sklearn.base import clone, is_classifier

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMClassifierCV, GLMRegressor, GLMRegressorCV

PREDICTIONS = "predict", "predict_proba", "predict_log_proba", "decision_function"
RATIOS = collections.defaultdict(list)


def formats(dense):
    frame = pd.DataFrame(dense).add_prefix("x")
    levels = {name: pd.qcut(frame[name], 4, labels=list("abcd")) for name in ("x0", "x1")}
    return {
        "C": dense,
        "Fortran float32": np.asfortranarray(dense, np.float32),
        "CSR": sp.csr_array(dense * (dense > 0.5)),
        "CSC": sp.csc_array(dense * (dense > 0.5)),
        "frame": frame,
        "categories": frame.assign(**levels),
    }


def seconds(function, *given):
    # On many rows the pause before timing must outlast a peer's spinning threads.
    return best_time(lambda: function(*given), 0.15 if given[0].shape[0] > 1000 else 0.03)[0]


def compare(work, method, ours, peer):
    RATIOS[method].append(peer / ours)
    if peer < 2 * ours:
        report(f"{work} {method}", ours, "nearest peer", peer, 1)


def shared_methods(work, ours, peer, X, y):
    """Race the methods that both have, and return the peer's seconds for its predictions."""
    times = {}
    ours.fit(X, y)
    for method in ("fit", "score", *PREDICTIONS):
        if hasattr(ours, method) and hasattr(peer, method):
            given = (X, y) if method in ("fit", "score") else (X,)
            if method != "fit":
                getattr(ours, method)(*given)
            own, times[method] = (seconds(getattr(m, method), *given) for m in (ours, peer))
            compare(work, method, own, times[method])
    return times


def own_methods(work, family, ours, X, y, predicting, remembered):
    """Race the other methods against the peer's predictions followed by a step in SciPy."""
    mean = ours.predict_proba(X) if is_classifier(ours) else ours.predict(X)
    for method, (needs_y, steps) in STEPS.items():
        if hasattr(ours, method) and (step := steps(family, ours)):
            call, given = getattr(ours, method), (X, y) if needs_y else (X,)
            call = functools.partial(call, random_state=GENERATOR) if method == "sample" else call
            if method not in remembered:
                step(mean[:200], y[:200]), call(*given)
                remembered[method] = seconds(step, mean, y)
            own = seconds(call, *given)
            compare(work, method, own, predicting + remembered[method])


def race_partial_fit(work, ours, peer, X, y):
    if hasattr(peer, "partial_fit"):
        options = {"classes": np.unique(y)} if is_classifier(ours) else {}
        calls = [functools.partial(clone(m).partial_fit, **options) for m in (ours, peer)]
        for call in calls:
            call(X[:200], y[:200])
        compare(work, "partial_fit", *(seconds(call, X, y) for call in calls))


def sweep(families, contestants, n_rows):
    dense = correlated(n_rows, 8, seed=3)
    given = formats(dense)
    for family in families:
        y, remembered = target(dense, "logit" if family == "cloglog" else family), {}
        for name, X in given.items():
            work, (ours, peer) = f"{n_rows:,} {name} {family}", contestants(family, name)
            times = shared_methods(work, ours, peer, X, y)
            predicting = times.get("predict_proba", times["predict"])
            own_methods(work, family, ours, X, y, predicting, remembered)
            if hasattr(ours, "transform"):
                race_partial_fit(work, ours, peer, X, y)
                ours.transform(X)
                compare(work, "transform", seconds(ours.transform, X), predicting)


def glms(family, form):
    link = {"logit": "auto", "multinomial": "auto", "probit": "probit", "cloglog": "cloglog"}
    ours = GLMClassifier(link=link[family]) if family in link else GLMRegressor(family)
    return ours, glm_peer(family, form)


def networks(family, form, n_epochs):
    settings = {"hidden_layer_sizes": (48, 24), "batch_size": 200, "max_iter": n_epochs}
    settings["n_iter_no_change"] = n_epochs
    ours = DeepGLMNetwork(
        family="auto" if family in ("logit", "multinomial") else family, early_stopping=False,
        numeric_encoding="standard", random_state=0, **settings,
    )  # fmt: skip
    return ours, network_peer(family, form, **settings)


def race(work, method, X, ours, peer):
    ours(X[:200])
    compare(work, method, seconds(ours, X), seconds(peer, X))


def inference(n_rows):
    dense = correlated(n_rows, 8, seed=3)
    for family in (family for family in FAMILIES if family != "tobit"):
        y = target(dense, "logit" if family == "cloglog" else family)
        for name, X in formats(dense).items():
            if name in ("C", "CSR", "categories"):
                race_inference(f"{n_rows:,} {name} {family}", family, X, y)


def race_inference(work, family, X, y):
    model, fits = glms(family, None)[0], {}

    def ours(X):
        fits["ours"] = model.fit(X, y[: X.shape[0]]).summary(X, y[: X.shape[0]])
        return str(fits["ours"])

    def peer(X):
        fits["peer"] = statsmodels_fit(family, X, y)
        return str(fits["peer"].summary())

    race(work, "fit and summary", X, ours, peer)
    summary, fit = fits["ours"], fits["peer"]
    # On many rows statsmodels' effects take minutes.
    if hasattr(fit, "get_margeff") and len(y) < 1000:
        # statsmodels fails on the contrasts of a multinomial model.
        has_dummies = "categories" in work and family != "multinomial"
        race(
            work,
            "marginal_effects",
            X,
            summary.marginal_effects,
            lambda X: (with_intercept(X), fit.get_margeff(dummy=has_dummies)),
        )
    if family != "multinomial":
        race(
            work, "mean_interval", X, summary.mean_interval,
            lambda X: fit.get_prediction(with_intercept(X)).conf_int(),
        )  # fmt: skip


def searches(n_rows):
    dense = correlated(n_rows, 8, seed=3)
    for family in MLP_FAMILIES:
        for name, X in formats(dense).items():
            if name in ("C", "CSC"):
                race_searches(f"{n_rows:,} {name} {family}", family, X, target(dense, family))


def race_searches(work, family, X, y):
    model = glms(family, None)[0].set_params(l1_ratio=1)
    alphas = model.path(X, y, alphas=100 if len(y) < 1000 else 10).alphas
    search = GLMClassifierCV if is_classifier(model) else functools.partial(GLMRegressorCV, family)
    search = search(alphas=alphas, l1_ratio=1, cv=3)
    path, peer = search_peers(family, alphas, len(y))
    race(
        work,
        "cross-validated fit",
        X,
        lambda X: search.fit(X, y[: X.shape[0]]),
        lambda X: peer.fit(X, y),
    )
    if path:
        race(
            work,
            "path",
            X,
            lambda X: model.path(X, y[: X.shape[0]], alphas=alphas),
            lambda X: path(X, y),
        )


def network_sweep(n_rows):
    sweep(MLP_FAMILIES, functools.partial(networks, n_epochs=max(1, 20_000 // n_rows)), n_rows)


KINDS = {
    "glm": functools.partial(sweep, FAMILIES, glms),
    "network": network_sweep,
    "inference": inference,
    "searches": searches,
}
CASES = {
    f"{kind}_{size}": functools.partial(function, n_rows)
    for kind, function in KINDS.items()
    for size, n_rows in (("small", 200), ("large", 1_000_000))
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in arguments(__doc__, CASES).cases:
        RATIOS.clear()
        CASES[case]()
        for method, ratios in RATIOS.items():
            print(
                f"{case} {method}: {len(ratios)} cases, from {min(ratios):.1f}x, median "
                f"{np.median(ratios):.1f}x, {np.less(ratios, 2).sum()} under 2x",
                flush=True,
            )
