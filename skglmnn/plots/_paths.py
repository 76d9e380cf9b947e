"""A regularisation path, and its cross-validation curve."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from .._glm import GLMClassifier, GLMRegressor
from .._parameters import check_integer
from .._path import RegularizationPath
from ._base import GUIDE, Display, literal, unwrap

_MOST_LINES = 500


def _alpha_axis(ax: Any, alphas: np.ndarray, chosen: float | None) -> None:
    """Put the strongest penalty on the left, so that terms enter from left to right."""
    if alphas.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min(initial=1.0))
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha")
    if chosen is not None:
        ax.axvline(chosen, **GUIDE, label=f"chosen: {chosen:.3g}")


class PathDisplay(Display):
    """Each coefficient as the penalty weakens; of more than 500, the largest.

    Parameters
    ----------
    path : RegularizationPath
        What a GLM's `path` returns.
    chosen : float, default=None
        An alpha to mark.
    classes : array-like, default=None
        The classes' labels, where there are more than two.
    n_labels : int, default=8
        How many of the largest coefficients get a colour and a name.
    """

    _size = 7.6, 4.2

    def __init__(
        self, path: RegularizationPath, chosen: float | None = None, classes: Any = None,
        n_labels: int = 8,
    ) -> None:  # fmt: skip
        check_integer("n_labels", n_labels, 0)
        self.path, self.chosen, self.classes, self.n_labels = path, chosen, classes, n_labels

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, alphas: Any = 100,
        n_labels: int = 8, ax: Any = None,
    ) -> Self:  # fmt: skip
        """Fit a path and plot it.

        Parameters
        ----------
        estimator : GLM
            One with a given penalty, which need not be fitted; or a fitted cross-validated one,
            whose alphas are then used and whose choice is marked.
        X, y, sample_weight : array-like
            The rows to fit.
        alphas : int or array-like, default=100
            As in `path`.
        n_labels : int, default=8
            How many of the largest coefficients get a colour and a name.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        PathDisplay
            The display.
        """
        (model, X), chosen = unwrap(estimator, X, "summary", "a GLM", fitted=False), None
        if not hasattr(model, "path"):
            model._check_fitted()
            row = model.l1_ratios_.tolist().index(model.l1_ratio_)
            alphas, chosen = model.alphas_[row], model.alpha_
            settings = model.get_params() | {"l1_ratio": model.l1_ratio_}
            model = GLMClassifier() if hasattr(model, "classes_") else GLMRegressor()
            model.set_params(**{name: settings[name] for name in settings.keys() & vars(model)})
        path, classes = model.path(X, y, alphas, sample_weight), None
        if path.coefs.ndim == 3:
            weight = np.broadcast_to(1 if sample_weight is None else sample_weight, len(y))
            classes = np.unique(np.ravel(y)[weight > 0])
        return cls(path, chosen, classes, n_labels).plot(ax)

    def _name(self, line: int) -> str:
        output, column = divmod(line, len(self.path.coef_names))
        if self.path.coefs.ndim == 2:
            return self.path.coef_names[column]
        label = output if self.classes is None else self.classes[output]
        return f"{label}: {self.path.coef_names[column]}"

    def _draw(self, *axes: Any) -> None:
        ax, order = axes[0], np.argsort(self.path.alphas)
        coefs = sp.csc_array(self.path.coefs.reshape((len(order), -1)))
        sizes = abs(coefs).max(axis=0).toarray().ravel()
        shown = np.argsort(-sizes, kind="stable")[: min(_MOST_LINES, np.count_nonzero(sizes))]
        alphas, values = self.path.alphas[order], coefs[:, shown].toarray()[order]
        if len(shown) > self.n_labels:
            ax.plot(alphas, values[:, self.n_labels :], color="0.75", linewidth=0.7)
        _alpha_axis(ax, alphas, self.chosen)
        handles, labels = ax.get_legend_handles_labels()
        for line, own in zip(shown[: self.n_labels], values.T, strict=False):
            handles += ax.plot(alphas, own)
            labels.append(literal(self._name(line)))
        ax.set_ylabel("coefficient")
        if handles:
            ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


class CrossValidationDisplay(Display):
    """The held-out score of each alpha, within one standard error over the folds.

    Parameters
    ----------
    alphas : ndarray of shape (n_l1_ratios, n_alphas)
        The alphas tried.
    scores : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
        The values to plot.
    l1_ratios : ndarray of shape (n_l1_ratios,)
        Each curve's `l1_ratio`.
    chosen : float, default=None
        An alpha to mark.
    label : str, default="held-out score"
        The label of the scores' axis.
    """

    def __init__(
        self, alphas: np.ndarray, scores: np.ndarray, l1_ratios: np.ndarray,
        chosen: float | None = None, label: str = "held-out score",
    ) -> None:  # fmt: skip
        self.alphas, self.scores, self.l1_ratios = alphas, scores, l1_ratios
        self.chosen, self.label = chosen, label

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the curve that a cross-validated GLM chose from.

        Parameters
        ----------
        estimator : GLMRegressorCV or GLMClassifierCV
            A fitted one.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        CrossValidationDisplay
            The display.
        """
        model = unwrap(estimator, None, "cv_scores_", "a cross-validated GLM")[0]
        scores, name = (
            model.cv_scores_,
            model.scoring if isinstance(model.scoring, str) else "score",
        )
        if model.scoring is None:
            scores, name = -scores, "mean deviance"
        return cls(model.alphas_, scores, model.l1_ratios_, model.alpha_, f"held-out {name}").plot(
            ax
        )

    def _draw(self, *axes: Any) -> None:
        ax, scores = axes[0], self.scores[..., ~np.isnan(self.scores).all(axis=(0, 1))]
        scores, n_folds = np.where(np.isfinite(scores), scores, np.nan), scores.shape[2]
        for alphas, own, l1_ratio in zip(self.alphas, scores, self.l1_ratios, strict=True):
            order = np.argsort(alphas)
            mean, error = (
                own[order].mean(axis=1),
                own[order].std(axis=1) / max(n_folds - 1, 1) ** 0.5,
            )
            (line,) = ax.plot(alphas[order], mean, label=f"l1_ratio = {l1_ratio:g}")
            style = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
            ax.fill_between(alphas[order], mean - error, mean + error, **style)
        _alpha_axis(ax, self.alphas, self.chosen)
        ax.set_ylabel(literal(self.label))
        ax.legend(frameon=False)
