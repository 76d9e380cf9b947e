"""Plots, in the manner of scikit-learn's displays. They need the ``plot`` extra, matplotlib.

``from_estimator`` computes and draws. The display keeps the numbers, so that ``plot`` can draw
them again, and has the axes in ``ax_`` and the figure in ``figure_``. An estimator may be the last
step of a pipeline, or a search's best.
"""

from ._coefficients import CoefficientDisplay
from ._diagnostics import LiftDisplay, ResidualDisplay
from ._network import HiddenFeaturesDisplay, TrainingCurveDisplay
from ._paths import CrossValidationDisplay, PathDisplay

__all__ = [
    "CoefficientDisplay",
    "CrossValidationDisplay",
    "HiddenFeaturesDisplay",
    "LiftDisplay",
    "PathDisplay",
    "ResidualDisplay",
    "TrainingCurveDisplay",
]
