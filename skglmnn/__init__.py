"""Fast generalised linear models and deep GLM networks for scikit-learn."""

from ._deep import DeepGLMNetwork
from ._glm import GLMClassifier, GLMRegressor
from ._glm_cv import GLMClassifierCV, GLMRegressorCV
from ._path import RegularizationPath
from .exceptions import SeparationWarning, UnseenLevelWarning

__version__ = "0.1.0"
__all__ = [
    "DeepGLMNetwork",
    "GLMClassifier",
    "GLMClassifierCV",
    "GLMRegressor",
    "GLMRegressorCV",
    "RegularizationPath",
    "SeparationWarning",
    "UnseenLevelWarning",
]

# Saved models then refer to these names alone, and the files behind them stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
