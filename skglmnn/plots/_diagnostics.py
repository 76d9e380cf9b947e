"""How well a model's distribution and its means agree with y."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from .._distributions.methods import Observed
from .._parameters import check_integer
from ._base import GUIDE, Display, literal, subsample, unwrap

_CURVE_POINTS = 1000
_MODEL = "residuals", "a GLM or a network"


def _equal_shares(ordered: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    """Return where each bin of sorted values starts. Equal values share a bin."""
    running = np.cumsum(weight) - weight / 2
    cuts = np.searchsorted(running, np.arange(n_bins) / n_bins * weight.sum())
    return np.unique(np.searchsorted(ordered, ordered[cuts.clip(max=len(ordered) - 1)]))


def _bin_means(values: np.ndarray, weight: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values * weight, starts) / np.add.reduceat(weight, starts)


class ResidualDisplay(Display):
    """Residuals against eta, with their mean and spread in bins; and a normal Q-Q plot.

    Parameters
    ----------
    predicted : ndarray of shape (n_samples,)
        Each row's place on the horizontal axis.
    residuals : ndarray of shape (n_samples,)
        Its residual.
    kind : str, default="quantile"
        The kind of residual.
    label : str, default="linear predictor"
        What `predicted` holds.
    max_points : int or None, default=5000
        The most rows to scatter. The bins and the Q-Q plot use all.
    """

    _n_axes, _size = 2, (9.6, 4.0)

    def __init__(
        self, predicted: np.ndarray, residuals: np.ndarray, kind: str = "quantile",
        label: str = "linear predictor", max_points: int | None = 5000,
    ) -> None:  # fmt: skip
        self.predicted, self.residuals, self.kind = predicted, residuals, kind
        self.label, self.max_points = label, max_points

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, kind: str = "quantile",
        max_points: int | None = 5000, random_state: Any = 0, ax: Any = None,
    ) -> Self:  # fmt: skip
        """Plot the residuals of one target.

        Parameters
        ----------
        estimator : GLM or DeepGLMNetwork
            A fitted one.
        X, y, sample_weight : array-like
            Any rows.
        kind : {"quantile", "deviance", "pearson", "response"}, default="quantile"
            The kind of residual. Only the first is normal under every family.
        max_points : int or None, default=5000
            The most rows to scatter.
        random_state : int, RandomState or None, default=0
            Seeds the quantile residuals of a discrete y.
        ax : two matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ResidualDisplay
            The display.
        """
        model, X = unwrap(estimator, X, *_MODEL)
        residuals = model.residuals(X, y, sample_weight, kind, random_state)
        if residuals.ndim > 1:
            raise ValueError("ResidualDisplay needs one residual for each row, and so one target.")
        seen, label = Observed.read(model, X, y, sample_weight), "linear predictor"
        if seen.eta.shape[1] > 1:
            seen = seen._replace(eta=model._likelihood.mean(seen.eta))
            label = "largest class probability"
        residuals = residuals if seen.rows is None else residuals[seen.rows]
        return cls(seen.eta.max(axis=1), residuals, kind, label, max_points).plot(ax)

    def _draw(self, *axes: Any) -> None:
        (left, right), n, name = axes, len(self.residuals), f"{self.kind} residual"
        rows, order = subsample(n, self.max_points), np.argsort(self.predicted)
        dots = {"s": 8, "alpha": min(0.8, max(0.2, 300 / len(rows))), "linewidths": 0}
        left.scatter(self.predicted[rows], self.residuals[rows], **dots)
        left.axhline(0, **GUIDE)
        x, residuals, ones = self.predicted[order], self.residuals[order], np.ones(n)
        starts = _equal_shares(x, ones, int(np.clip(n // 40, 1, 20)))
        place, mean, square = (
            _bin_means(own, ones, starts) for own in (x, residuals, residuals**2)
        )
        spread = np.sqrt((square - mean**2).clip(0))
        left.plot(place, mean, ".-", color="C1", label="mean")
        left.plot(place, mean + spread, ":", color="C1", label="± one deviation")
        left.plot(place, mean - spread, ":", color="C1")
        left.set(xlabel=self.label, ylabel=name)
        left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        # Every point of the tails, and a selection of the crowded middle.
        ranks = np.geomspace(1, (n + 1) / 2, _CURVE_POINTS // 2).astype(np.intp) - 1
        ranks = np.union1d(ranks, n - 1 - ranks)
        right.scatter(ndtri((ranks + 0.5) / n), np.sort(residuals)[ranks], s=10, linewidths=0)
        right.axline((0, 0), slope=1 if self.kind == "quantile" else residuals.std(), **GUIDE)
        right.set(xlabel="normal quantile", ylabel=name)


def _lorenz(ranking: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[Any, Any, float]:
    """Return the curve's points, which run straight through ties, and its Gini index."""
    order = np.argsort(ranking)
    ends = np.append(np.diff(ranking[order]) != 0, True)
    across, up = (np.append(0, np.cumsum(own[order])[ends]) for own in (weight, weight * y))
    across, up = across / across[-1], up / up[-1]
    gini = 1 - np.diff(across) @ (up[1:] + up[:-1])
    shares = np.union1d(np.linspace(0, 1, _CURVE_POINTS), 1 - np.geomspace(1e-6, 1e-3, 20))
    return shares, np.interp(shares, across, up), float(gini)


class LiftDisplay(Display):
    """Observed against predicted means, in bins of equal weight; and the Lorenz curve.

    The curve orders rows by prediction. A y with negative values is measured from its least.

    Parameters
    ----------
    observed, predicted : ndarray of shape (n_samples,)
        y and its predicted mean, for each unit of weight.
    weight : ndarray of shape (n_samples,)
        Each row's weight, or exposure.
    name : str, default="model"
        The model's name in the legends.
    n_bins : int, default=10
        The number of bins.

    Attributes
    ----------
    gini_ : float
        Twice the area between the Lorenz curve and the diagonal.
    """

    _n_axes, _size = 2, (9.6, 4.2)

    def __init__(
        self, observed: np.ndarray, predicted: np.ndarray, weight: np.ndarray, name: str = "model",
        n_bins: int = 10,
    ) -> None:  # fmt: skip
        check_integer("n_bins", n_bins)
        self.observed, self.predicted, self.weight = observed, predicted, weight
        self.name, self.n_bins = name, n_bins

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, name: str | None = None,
        n_bins: int = 10, ax: Any = None,
    ) -> Self:  # fmt: skip
        """Plot one quantity, or one of two classes. With an exposure, both panels show rates.

        Parameters
        ----------
        estimator : GLM or DeepGLMNetwork
            A fitted one.
        X, y, sample_weight : array-like
            Any rows; held-out ones say most.
        name : str, default=None
            The model's name in the legends; by default its class's.
        n_bins : int, default=10
            The number of bins.
        ax : two matplotlib Axes, default=None
            Where to draw. Pass another display's ``ax_`` to compare two models.

        Returns
        -------
        LiftDisplay
            The display.
        """
        model, X = unwrap(estimator, X, *_MODEL)
        seen = Observed.read(model, X, y, sample_weight)
        if seen.eta.shape[1] > 1:
            raise ValueError("LiftDisplay needs one quantity, or two classes.")
        exposure = np.ones(seen.n_rows)
        if model._schema.exposure is not None:
            exposure = model._open(X).column(model._schema.exposure).astype(np.float64)
        exposure = exposure if seen.rows is None else exposure[seen.rows]
        rates = seen.y[:, 0] / exposure, model._likelihood.mean(seen.eta[:, 0]) / exposure
        weight = exposure * np.ravel(seen.weight)
        return cls(*rates, weight, name or type(model).__name__, n_bins).plot(ax)

    def _draw(self, *axes: Any) -> None:
        (left, right), order = axes, np.argsort(self.predicted)
        y, predicted, weight = (own[order] for own in (self.observed, self.predicted, self.weight))
        # Rates that differ by rounding alone are ties, or the exposure would order them.
        ranking = np.cumsum(np.diff(predicted, prepend=-np.inf) > 1e-12 * np.abs(predicted))
        starts = _equal_shares(ranking, weight, self.n_bins)
        place, mean = _bin_means(predicted, weight, starts), _bin_means(y, weight, starts)
        misses = (weight * (y - predicted)) ** 2
        errors = np.sqrt(np.add.reduceat(misses, starts)) / np.add.reduceat(weight, starts)
        heights = y - min(y.min(), 0)
        heights = heights if heights.any() else np.ones(len(y))
        if not right.lines:
            left.axline((place[0], place[0]), slope=1, **GUIDE)
            right.plot([0, 1], [0, 1], **GUIDE)
            *best, gini = _lorenz(heights, heights, weight)
            right.plot(*best, ":", color="0.45", label=f"ordered by y (Gini {gini:.3f})")
        style = {"fmt": "o", "markersize": 4.5, "linewidth": 1, "label": literal(self.name)}
        bars = left.errorbar(place, mean, 2 * errors, **style)
        *curve, self.gini_ = _lorenz(ranking, heights, weight)
        label = f"{literal(self.name)} (Gini {self.gini_:.3f})"
        right.plot(*curve, color=bars.lines[0].get_color(), label=label)
        left.set(xlabel="predicted mean", ylabel="observed mean ± two standard errors")
        right.set(xlabel="share of weight, from the lowest prediction", ylabel="share of y")
        for ax in axes:
            ax.legend(loc="upper left", frameon=False)
