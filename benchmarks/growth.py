"""How time and memory grow with ten times the rows, columns, levels or classes."""

import tracemalloc
import warnings

import numpy as np
from common import arguments, best_time, show_seconds
from glm_data import correlated, target

from skglmnn import DeepGLMNetwork, GLMClassifier


def generate(rows=100_000, columns=50, levels=0, classes=2):
    X, rng = correlated(rows, columns), np.random.default_rng(0)
    X = X.take(rng.permutation(columns), axis=1)  # or the network would see an image
    y = target(X, "logit")
    if classes > 2:
        eta = X @ rng.normal(0, columns**-0.5, (columns, classes))
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    if levels:
        X[:, 0] = rng.integers(levels, size=rows)
    return X, y


def cost(call):
    """Return a call's seconds, and the bytes that it adds."""
    tracemalloc.start()
    call()
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    call()
    added = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    return best_time(call)[0], added


def costs(model_for, **shape):
    X, y = generate(**shape)
    model = model_for("levels" in shape)
    return [*cost(lambda: model.fit(X, y)), *cost(lambda: model.predict_proba(X))]


def growth(model_for, sizes):
    for name, size in sizes.items():
        usual, large = (costs(model_for, **{name: own}) for own in (size, 10 * size))
        factors = np.divide(large, usual)
        print(
            f"ten times {size:,} {name}: fit {factors[0]:.1f} times as long "
            f"({show_seconds(large[0])}) in {factors[1]:.1f} times the memory "
            f"({large[1] / 1e6:.0f} MB); predict_proba {factors[2]:.1f} and {factors[3]:.1f}",
            flush=True,
        )


def glm(has_levels):
    # Rare levels would separate the classes.
    return GLMClassifier(alpha=1e-4, categorical_features=[0]) if has_levels else GLMClassifier()


def network(has_levels):
    factors = [0] if has_levels else "from_dtype"
    return DeepGLMNetwork(max_iter=3, categorical_features=factors, random_state=0)


CASES = {
    "glm": (glm, {"rows": 500_000, "columns": 50, "levels": 1000, "classes": 5}),
    "network": (network, {"rows": 50_000, "columns": 30, "levels": 1000, "classes": 5}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in arguments(__doc__, CASES).cases:
        growth(*CASES[case])
