"""Families: the distribution of y around its mean. The GLMs and the network share them."""

from ._base import Family, Support
from ._classes import Binomial, Multinomial
from ._dispersion import Gamma, Gaussian, InverseGaussian, Poisson, Tweedie
from ._negative_binomial import NegativeBinomial
from ._tobit import Tobit

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Support",
    "Tobit",
    "Tweedie",
]

# Saved models then refer to these names alone, and the files behind them stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
