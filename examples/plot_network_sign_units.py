"""
Sign units: gates, polygons and XOR
===================================

The perceptron's unit gives 1 on one side of a line and -1 on the other. With
:meth:`~skglmnn.DeepGLMNetwork.from_weights`, such units can be wired up by hand.
"""

# %%
# Logic gates
# -----------
# With true as 1 and false as -1, one unit is AND, OR or NOT. XOR takes two: OR, but not AND.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import Perceptron

from skglmnn import DeepGLMNetwork

corners, xor = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 1, 1, 0])
side = np.linspace(-1.6, 1.6, 300)
plane = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)


def show(ax, model, title):
    regions = model.predict(plane).reshape(len(side), -1)
    ax.contourf(side, side, regions, levels=[-0.5, 0.5, 1.5], colors=["#cfdcf5", "#f5cfc8"])
    ax.set(title=title, aspect="equal", xticks=[-1, 1], yticks=[-1, 1])


gates = {
    "AND": ([[1, 1], [1]], [-1, 0]),
    "OR": ([[1, 1], [1]], [1, 0]),
    "NOT the first": ([[-1, 0], [1]], [0, 0]),
    "XOR": ([np.ones((2, 2)), [1, -1]], [[1, -1], -1]),
}
_, axes = plt.subplots(1, 4, figsize=(10, 2.8), layout="constrained")
for ax, (name, weights) in zip(axes, gates.items(), strict=True):
    gate = DeepGLMNetwork.from_weights(*weights, activation="sign")
    show(ax, gate, name)
    ax.scatter(*corners.T, c=gate.predict(corners), cmap="coolwarm")

# %%
# Enclosing a circle
# ------------------
# Each unit tests one tangent, and the output is the AND of them all.
inside = np.hypot(*plane.T) < 1
_, axes = plt.subplots(1, 4, figsize=(10, 2.8), layout="constrained")
for ax, n in zip(axes, (4, 6, 8, 16), strict=True):
    angles = 2 * np.pi * np.arange(n) / n
    coefs = [-np.array([np.cos(angles), np.sin(angles)]), np.ones(n)]
    polygon = DeepGLMNetwork.from_weights(coefs, [np.ones(n), 1 - n], activation="sign")
    show(ax, polygon, f"{n} units: {1 - polygon.score(plane, inside):.1%} wrong")
    ax.add_patch(plt.Circle((0, 0), 1, fill=False))

# %%
# Learning XOR
# ------------
# A perceptron cannot learn it. A hidden layer of sign units can, as training borrows the slope
# of tanh for them.
models = {
    "Perceptron": Perceptron(),
    "16 sign units": DeepGLMNetwork((16,), "sign", numeric_encoding="none", random_state=0),
    "16 relu units": DeepGLMNetwork((16,), numeric_encoding="none", random_state=0),
}
_, axes = plt.subplots(1, 3, figsize=(8, 2.9), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    show(ax, model.fit(corners, xor), f"{name}: {model.score(corners, xor):.0%}")
    ax.scatter(*corners.T, c=xor, cmap="coolwarm")
plt.show()
