"""
From a GLM to a network
=======================

A network without a hidden layer is a GLM. Each hidden layer is another GLM, whose means are the
next one's inputs, and which learns a space in which the task is linear.
"""

# %%
# Gradient ascent on two moons
# ----------------------------
# Plain full-batch steps on the log-likelihood reach the optimum that Newton's method finds. The
# same steps with one hidden layer go far beyond it.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import log_loss

from skglmnn import DeepGLMNetwork, GLMClassifier

X, y = make_moons(400, noise=0.2, random_state=0)
ascent = {
    "solver": "sgd", "momentum": 0.0, "batch_size": len(y), "learning_rate": "constant",
    "learning_rate_init": 1.0, "alpha": 0.0, "max_iter": 1500, "tol": 0.0, "early_stopping": False,
    "numeric_encoding": "none", "random_state": 0,
}  # fmt: skip
_, (curves, *maps) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
for ax, (name, layers) in zip(
    maps, {"no hidden layer": (), "16 units": (16,)}.items(), strict=True
):
    network = DeepGLMNetwork(layers, **ascent).fit(X, y)
    curves.semilogx(np.arange(network.n_iter_) + 1, network.loss_curve_, label=name)
    DecisionBoundaryDisplay.from_estimator(
        network, X, response_method="predict_proba", cmap="coolwarm", alpha=0.4, eps=0.3, ax=ax
    )
    ax.scatter(*X.T, c=y, cmap="coolwarm", s=8)
    ax.set_title(f"{name}: {network.score(X, y):.0%} right")
optimum = log_loss(y, GLMClassifier().fit(X, y).predict_proba(X))
curves.axhline(optimum, color="black", linestyle=":", label="GLMClassifier")
curves.set(xlabel="step", ylabel="log loss")
_ = curves.legend()

# %%
# Outer against inner
# -------------------
# No threshold on x parts -2 and 2 from -1 and 1. One on its square does, and the network finds
# such features for itself.
x, outer = np.array([[-2.0], [-1], [1], [2]]), np.array([1, 0, 0, 1])
grid = np.linspace(-2.5, 2.5, 200)[:, None]
learned = DeepGLMNetwork((8,), numeric_encoding="standard", random_state=0).fit(x, outer)
maps = {"x": lambda x: x, "the square of x": np.square, "learned features": learned.transform}
_, axes = plt.subplots(1, 3, figsize=(11, 2.8), sharey=True, layout="constrained")
for ax, (name, features) in zip(axes, maps.items(), strict=True):
    glm = GLMClassifier(alpha=0.01).fit(features(x), outer)
    ax.plot(grid, glm.predict_proba(features(grid))[:, 1])
    ax.scatter(x, outer, c=outer, cmap="coolwarm", zorder=3)
    ax.set(title=f"{name}: {glm.score(features(x), outer):.0%} right", xlabel="x")
_ = axes[0].set_ylabel("probability of outer")

# %%
# Seven layers, one line
# ----------------------
# Depth does no harm where the truth is simple: seven layers of ten units fit a noisy line down to
# the variance of its noise.
x = np.linspace(-1, 1, 200)[:, None]
y = 2 * x[:, 0] + np.random.default_rng(0).normal(0, 0.33, 200)
deep = DeepGLMNetwork(
    (10,) * 7, family="gaussian", solver="rmsprop", batch_size=40, numeric_encoding="standard",
    early_stopping=False, random_state=0,
).fit(x, y)  # fmt: skip
_, (fit, curve) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
fit.scatter(x, y, s=8, color="gray")
fit.plot(x, deep.predict(x), linewidth=2)
fit.set(xlabel="x", ylabel="y", xticks=[-1, 0, 1])
curve.semilogy(2 * np.array(deep.loss_curve_), label="training")
curve.axhline(0.33**2, color="black", linestyle=":", label="variance of the noise")
curve.set(xlabel="epoch", ylabel="mean squared error")
curve.legend()
plt.show()
