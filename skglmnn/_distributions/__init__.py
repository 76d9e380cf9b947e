"""The distribution of y at given rows, for the GLMs and the network alike."""

from .methods import PredictiveMixin

__all__ = ["PredictiveMixin"]
