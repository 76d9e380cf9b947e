"""Estimates with their intervals."""

from typing import Any, Self

import numpy as np

from .._parameters import check_integer
from ._base import GUIDE, Display, literal, unwrap


class CoefficientDisplay(Display):
    """Coefficients, or marginal effects, with their intervals.

    Parameters
    ----------
    names : array-like of shape (n_terms,)
        The terms.
    values : array-like of shape (n_terms,)
        Their estimates.
    intervals : array-like of shape (n_terms, 2)
        The intervals' ends; NaN where there is none.
    label : str, default="coefficient"
        The label of the values' axis.
    """

    def __init__(self, names: Any, values: Any, intervals: Any, label: str = "coefficient") -> None:
        self.names, self.values, self.intervals = map(np.asarray, (names, values, intervals))
        self.label, self._size = label, (6.4, 1.2 + 0.24 * len(self.names))

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, max_terms: int = 40,
        ax: Any = None, **options: Any,
    ) -> Self:  # fmt: skip
        """Plot a fitted GLM's coefficients, without the intercept.

        Parameters
        ----------
        estimator : GLM
            A fitted one.
        X, y, sample_weight : array-like
            The rows of its `fit`.
        max_terms : int, default=40
            Of more terms, show those furthest from zero in standard errors, or else in size.
        ax : matplotlib Axes, default=None
            Where to draw.
        **options
            Others of `summary`'s parameters, such as `cov_type` and `level`.

        Returns
        -------
        CoefficientDisplay
            The display.
        """
        model, X = unwrap(estimator, X, "summary", "a GLM")
        summary = model.summary(X, y, sample_weight, **options)
        return cls.from_summary(summary, max_terms=max_terms, ax=ax)

    @classmethod
    def from_summary(cls, summary: Any, *, max_terms: int = 40, ax: Any = None) -> Self:
        """Plot the result of `summary` or of `marginal_effects`.

        Parameters
        ----------
        summary : Summary or MarginalEffects
            The estimates.
        max_terms : int, default=40
            As in `from_estimator`.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        CoefficientDisplay
            The display.
        """
        check_integer("max_terms", max_terms)
        is_effect, terms = hasattr(summary, "effect"), np.arange(len(summary.names))
        values = summary.effect if is_effect else summary.coef
        label = "average marginal effect" if is_effect else "coefficient"
        terms = terms if is_effect else terms[~summary._is_intercept]
        has_errors = np.isfinite(summary.std_err).any()
        if has_errors:
            kind = "credible" if summary._is_posterior else "confidence"
            label += f", with {100 * summary.level:g}% {kind} interval"
        if len(terms) > max_terms:
            label += f"\n({max_terms} of {len(terms):,} terms)"
            sizes = np.abs(summary.statistic if has_errors else values)[terms]
            terms = np.sort(terms[np.argsort(-sizes, kind="stable")[:max_terms]])
        marked = zip(summary.names[terms], summary.marks[terms], strict=True)
        names = [f"{name} ({mark})" if mark else name for name, mark in marked]
        return cls(names, values[terms], summary.conf_int[terms], label).plot(ax)

    def _draw(self, *axes: Any) -> None:
        ax, places = axes[0], np.arange(len(self.names))
        ax.axvline(0, **GUIDE)
        (points,) = ax.plot(self.values, places, "o", markersize=4.5)
        ax.hlines(places, *self.intervals.T, color=points.get_color())
        ax.set_yticks(places, [*map(literal, self.names)])
        ax.set(xlabel=self.label, ylim=(len(places) - 0.4, -0.6))
        ax.grid(axis="y", color="0.93")
        ax.set_axisbelow(True)
