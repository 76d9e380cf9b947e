"""Fast generalised linear models and deep GLM networks for scikit-learn."""

__version__ = "0.1.0"
