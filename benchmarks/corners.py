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
from corners_peers import FAMILIES, GENERATOR, MLP_FAMILIES, STEPS, glm_peer, network_peer
from glm_data import correlated, target
from sklearn.base import is_classifier

from skglmnn import DeepGLMNetwork, GLMClassifier, GLMRegressor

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


def sweep(n_rows, families, contestants):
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


CASES = {
    "glm_small": (200, FAMILIES, glms),
    "glm_large": (1_000_000, FAMILIES, glms),
    "network_small": (200, MLP_FAMILIES, functools.partial(networks, n_epochs=100)),
    "network_large": (1_000_000, MLP_FAMILIES, functools.partial(networks, n_epochs=1)),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in arguments(__doc__, CASES).cases:
        RATIOS.clear()
        sweep(*CASES[case])
        for method, ratios in RATIOS.items():
            print(
                f"{case} {method}: {len(ratios)} cases, from {min(ratios):.1f}x, median "
                f"{np.median(ratios):.1f}x, {np.less(ratios, 2).sum()} under 2x",
                flush=True,
            )
