"""How a network trained, and what its layers learned."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.utils import _safe_indexing, indexable

from .._input.targets import read_target
from ._base import GUIDE, Display, literal, subsample, unwrap

_NETWORK = "loss_curve_", "a DeepGLMNetwork"
_MOST_CLASSES_NAMED = 20


class TrainingCurveDisplay(Display):
    """The loss on the training and the held-out rows, epoch by epoch.

    Parameters
    ----------
    training, validation : array-like
        The losses. The second may be empty.
    """

    def __init__(self, training: Any, validation: Any) -> None:
        self.training, self.validation = np.asarray(training), np.asarray(validation)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a network's `loss_curve_` and `validation_curve_`.

        Parameters
        ----------
        estimator : DeepGLMNetwork
            A fitted one.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        TrainingCurveDisplay
            The display.
        """
        network = unwrap(estimator, None, *_NETWORK)[0]
        return cls(network.loss_curve_, getattr(network, "validation_curve_", [])).plot(ax)

    def _draw(self, *axes: Any) -> None:
        ax = axes[0]
        for label, losses in (("training", self.training), ("held out", self.validation)):
            if len(losses):
                ax.plot(
                    1 + np.arange(len(losses)),
                    losses,
                    ".-" if len(losses) < 30 else "-",
                    label=label,
                )
        if np.isfinite(self.validation).any():
            best = 1 + np.nanargmin(self.validation)
            ax.axvline(best, **GUIDE, label=f"least held-out loss: epoch {best}")
        if len(self.training) and 0 < 10 * self.training.min() < self.training.max():
            ax.set_yscale("log")
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel="epoch", ylabel="mean loss")
        if ax.lines:
            ax.legend(frameon=False)


def _project(features: Any) -> np.ndarray:
    """Return two features as they are, and the first two principal components of more."""
    if min(features.shape) > 2:
        solver = "arpack" if sp.issparse(features) else "auto"
        with np.errstate(invalid="ignore"):  # a layer may be constant
            return PCA(2, svd_solver=solver, random_state=0).fit_transform(features)
    features = features.toarray() if sp.issparse(features) else features
    return np.pad(features[:, :2], ((0, 0), (0, max(0, 2 - features.shape[1]))))


class HiddenFeaturesDisplay(Display):
    """The rows as each hidden layer sees them, in a plane and coloured by y.

    A layer of more than two features is shown by its first two principal components.

    Parameters
    ----------
    points : list of ndarray of shape (n_samples, 2)
        The rows' places in each panel.
    y : ndarray of shape (n_samples,)
        What colours them.
    titles : list of str
        The panels' titles.
    classes : array-like, default=None
        The labels in y; None for a quantity.
    """

    def __init__(
        self, points: list[np.ndarray], y: np.ndarray, titles: list[str], classes: Any = None
    ) -> None:
        self.points, self.y, self.titles, self.classes = points, y, titles, classes
        self._n_axes, self._size = len(points), (1.2 + 3.2 * len(points), 3.4)

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, max_points: int | None = 2000, ax: Any = None
    ) -> Self:
        """Plot what `transform` returns for each hidden layer.

        Parameters
        ----------
        estimator : DeepGLMNetwork
            A fitted one.
        X, y : array-like
            Any rows, with one target.
        max_points : int or None, default=2000
            The most rows to show.
        ax : list of matplotlib Axes, default=None
            Where to draw, with one for each hidden layer.

        Returns
        -------
        HiddenFeaturesDisplay
            The display.
        """
        network, X = unwrap(estimator, X, *_NETWORK)
        n_rows, network = network._open(X).n_rows, copy.copy(network)
        rows = subsample(n_rows, max_points)
        X, y = _safe_indexing(indexable(X)[0], rows), read_target(y, n_rows)[rows]
        network.set_output(transform="default")
        points, titles = [], []
        for layer, size in enumerate(network.hidden_layer_sizes_ or [None]):
            features = network.set_params(transform_layer=layer).transform(X)
            # What follows the units is the skip's eta, which is no part of the layer.
            features = features if size is None else features[:, : size * network.n_networks_]
            name = "inputs" if size is None else f"layer {layer + 1}"
            points.append(_project(features))
            width = features.shape[1]
            titles.append(f"{name}: {width:,} features" + ", by PCA" * (width > 2))
        return cls(points, y, titles, getattr(network, "classes_", None)).plot(ax)

    def _draw(self, *axes: Any) -> None:
        if self.classes is None:
            low, high = np.quantile(self.y.astype(np.float64), [0.01, 0.99])
            colours = {"c": self.y.astype(np.float64), "vmin": low, "vmax": high}
        else:
            count = len(self.classes)
            palette, size = ("tab10", 10) if count <= 10 else ("tab20", 20)
            codes = np.searchsorted(self.classes, self.y)
            colours = {"c": codes % size, "cmap": palette, "vmin": -0.5, "vmax": size - 0.5}
        for ax, points, title in zip(axes, self.points, self.titles, strict=True):
            dots = ax.scatter(*points.T, s=9, linewidths=0, **colours)
            ax.set_title(literal(title), fontsize="medium")
            ax.set(xticks=[], yticks=[])
        if self.classes is None:
            ax.figure.colorbar(dots, ax=list(axes), label="y")
        elif count <= _MOST_CLASSES_NAMED:
            labels = [literal(self.classes[code]) for code in np.unique(codes)]
            handles = dots.legend_elements(num=None)[0]
            ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
