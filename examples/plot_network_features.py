"""
One GLM, five kinds of features
===============================

A model is a representation with a GLM on top. Here the GLM stays the same, and only the
representation changes: fixed in advance, grown by trees, or learned by a network.
"""

# %%
# Two spirals
# -----------
import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, StackingClassifier
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures

from skglmnn import DeepGLMNetwork, GLMClassifier
from skglmnn.plots import HiddenFeaturesDisplay

rng = np.random.default_rng(0)
y, radius = rng.integers(0, 2, 4000), np.sqrt(rng.uniform(0.02, 1, 4000))
angle = 3 * np.pi * radius + np.pi * y
X = 2 * radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
X += rng.normal(0, 0.13, X.shape)
X, X_test, y, y_test = X[:1500], X[1500:], y[:1500], y[1500:]

trees = GradientBoostingClassifier(n_estimators=60, max_depth=4, random_state=0).fit(X, y)
network = DeepGLMNetwork((32, 32, 16), numeric_encoding="standard", random_state=0)
representations = {
    "raw": [],
    "polynomial": [PolynomialFeatures(4, include_bias=False)],
    "kernel": [Nystroem(gamma=2, random_state=0)],
    "boosted leaves": [FunctionTransformer(lambda X: trees.apply(X)[:, :, 0]), OneHotEncoder()],
    "learned": [network],
}
_, axes = plt.subplots(1, 5, figsize=(13, 3), layout="constrained")
for ax, (name, steps) in zip(axes, representations.items(), strict=True):
    model = make_pipeline(*steps, GLMClassifier(alpha=1e-3)).fit(X, y)
    DecisionBoundaryDisplay.from_estimator(
        model, X, response_method="predict_proba", cmap="coolwarm", alpha=0.4, eps=0.1, ax=ax
    )
    ax.scatter(*X[:500].T, c=y[:500], cmap="coolwarm", s=4)
    ax.set(title=f"{name}: {model.score(X_test, y_test):.1%}", xticks=[], yticks=[])

# %%
# Layer by layer
# --------------
# A layer can only lose information about y, yet each makes the classes easier to part by a plane.
for layer in range(3):
    network.set_params(transform_layer=layer)
    glm = GLMClassifier(alpha=1e-3).fit(network.transform(X), y)
    print(f"layer {layer}: {glm.score(network.transform(X_test), y_test):.1%} right")
_ = HiddenFeaturesDisplay.from_estimator(network, X_test, y_test)

# %%
# A stacked ensemble
# ------------------
# Stacking is the same idea once more: the features are other models' held-out predictions.
members = {
    "kernel": make_pipeline(*representations["kernel"], GLMClassifier(alpha=1e-3)),
    "trees": trees,
    "network": network,
}
stack = StackingClassifier(list(members.items()), GLMClassifier(alpha=1e-3), cv=3)
stack.set_params(stack_method="decision_function").fit(X, y)
fitted = {**stack.named_estimators_, "stack": stack}
losses = [log_loss(y_test, model.predict_proba(X_test)) for model in fitted.values()]
_, ax = plt.subplots(figsize=(6, 2.2), layout="constrained")
ax.bar_label(ax.barh(list(fitted), losses), fmt="%.3f", padding=3)
ax.set(xlabel="held-out log loss", xlim=(0, 1.15 * max(losses)))
plt.show()
