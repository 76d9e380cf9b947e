"""
Taming an overfitted network
============================

Two layers of 64 units can learn 150 noisy points by heart. Each regulariser stops that in its own
way: L2 is a normal prior on the weights, L1 a Laplace prior that leaves exact zeros, and weight
elimination a price on each weight that is in use, almost whatever its size.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.metrics import log_loss

from skglmnn import DeepGLMNetwork

X, y = make_moons(3150, noise=0.35, random_state=0)
X, X_test, y, y_test = X[:150], X[150:], y[:150], y[150:]
unrestrained = {
    "alpha": 0.0, "early_stopping": False, "max_iter": 400, "n_iter_no_change": 400,
    "numeric_encoding": "standard", "random_state": 0,
}  # fmt: skip
remedies = {
    "none": {},
    "L2": {"alpha": 0.01},
    "L1": {"alpha": 0.003, "l1_ratio": 1.0},
    "weight elimination": {"weight_elimination": 0.003},
    "dropout": {"dropout": 0.6},
    "early stopping": {"early_stopping": True, "validation_fraction": 0.2},
}
_, axes = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
for ax, (name, remedy) in zip(axes.flat, remedies.items(), strict=True):
    network = DeepGLMNetwork((64, 64), **{**unrestrained, **remedy}).fit(X, y)
    DecisionBoundaryDisplay.from_estimator(
        network, X, response_method="predict_proba", cmap="coolwarm", alpha=0.4, eps=0.3, ax=ax
    )
    ax.scatter(*X.T, c=y, cmap="coolwarm", s=10)
    loss = log_loss(y_test, network.predict_proba(X_test))
    used = np.mean(np.abs(np.concatenate(network.coefs_, axis=None)) > 1e-3)
    ax.set(title=f"{name}\ntest loss {loss:.2f}, {used:.0%} of weights", xticks=[], yticks=[])
plt.show()
