"""The default network against gradient boosting and the MLP, on raw tables.

Prints Markdown: each model's held-out deviance over default LightGBM's, as the geometric mean of
three splits, and the network's fit time over careful LightGBM's.
"""

import time
import warnings

import numpy as np
import tables_peers
from common import arguments
from tables_data import TABLES, TUNING, UNSEEN, is_available, load, loss, split

from skglmnn import DeepGLMNetwork


def network(spec, X, y, seed, n_threads, **changes):
    options = {"family": spec.family, "exposure": spec.exposure, "n_threads": n_threads, **changes}
    model = DeepGLMNetwork(random_state=seed, **options).fit(X, y)
    return model.predict_proba if spec.family == "auto" else model.predict


MODELS = {
    "LightGBM": tables_peers.default_lightgbm,
    "network": network,
    "careful LightGBM": tables_peers.careful_lightgbm,
    "HistGradientBoosting": tables_peers.hist_gradient_boosting,
    "MLP": tables_peers.mlp,
}


def geometric_mean(values):
    return np.exp(np.mean(np.log(values), axis=0))


def measure(name, folder, model, folds=(0, 1, 2), n_threads=None):
    """Return the geometric means of the held-out deviance and of the seconds that a fit takes."""
    table, spec, results = load(name, folder), TABLES[name], []
    for fold in folds:
        X, y, X_held, y_held = split(*table, fold)
        time.sleep(0.1)  # the last library's threads spin for a while before they sleep
        start = time.perf_counter()
        predict = model(spec, X, y, fold, n_threads)
        seconds = time.perf_counter() - start
        results.append((loss(spec.family, y_held, predict(X_held)), seconds))
    return geometric_mean(results)


def ratios(results):
    """Return the figures of one row, from each model's deviance and seconds."""
    (default, _), ours, careful, *others = results
    losses = [ours[0], careful[0], *(other[0] for other in others)]
    return [*(np.array(losses) / default), ours[0] / careful[0], ours[1] / careful[1]]


def show(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.3f}" for c in cells), "|", flush=True)


def main(measure=measure):
    options = arguments(__doc__, TABLES)
    names = [name for name in options.cases if is_available(name, options.data)]
    show("table", "deviance", "seconds", *list(MODELS)[1:], "over careful", "time over careful")
    show(*["---"] * 9)
    rows = {}
    for name in names:
        measure(name, options.data, lambda *given: network(*given, max_iter=1), [0])  # compiles
        results = [measure(name, options.data, model) for model in MODELS.values()]
        rows[name] = ratios(results)
        show(name, f"{results[1][0]:.5g}", f"{results[1][1]:.2f}", *rows[name])
    for title, group in {"tuning": TUNING, "unseen": UNSEEN, "all": TABLES}.items():
        if chosen := [row for name, row in rows.items() if name in group]:
            show(f"**{title} tables**", "", "", *geometric_mean(chosen))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
