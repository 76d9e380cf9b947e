"""What every display shares: its axes, and finding the model inside a pipeline."""

from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1, "zorder": 1}


def literal(label: Any) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return str(label).replace("$", r"\$")


def unwrap(estimator: Any, X: Any, needs: str, kind: str, fitted: bool = True) -> tuple[Any, Any]:
    """Return the model inside pipelines and searches, and X as it reaches that model."""
    while isinstance(estimator := getattr(estimator, "best_estimator_", estimator), Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = estimator[-1]
    if fitted:
        check_is_fitted(estimator)
    if not hasattr(estimator, needs):
        raise TypeError(f"This plot needs {kind}, not {type(estimator).__name__}.")
    return estimator, X


def subsample(n_rows: int, most: int | None) -> np.ndarray:
    """Choose the rows to draw, in an order that favours none, and always the same."""
    return np.random.default_rng(0).choice(n_rows, min(n_rows, most or n_rows), replace=False)


class Display:
    """Base class of the displays."""

    _n_axes = 1
    _size = 6.4, 4.2

    def _draw(self, *axes: Any) -> None:
        raise NotImplementedError

    def plot(self, ax: Any = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib Axes, or a list with one for each panel, default=None
            Where to draw; by default on a new figure.

        Returns
        -------
        self
            The display, with ``ax_`` and ``figure_``.
        """
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("Plots need matplotlib: pip install 'skglmnn[plot]'.") from error
        if ax is None:
            ax = plt.subplots(1, self._n_axes, figsize=self._size, layout="constrained")[1]
        axes = np.ravel(ax)
        if len(axes) != self._n_axes:
            raise ValueError(f"ax must hold {self._n_axes} axes for this plot; got {len(axes)}.")
        self._draw(*axes)
        self.ax_, self.figure_ = ax, axes[0].figure
        return self
