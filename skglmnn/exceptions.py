"""Warnings that the estimators raise."""

__all__ = ["SeparationWarning", "UnseenLevelWarning"]


class SeparationWarning(UserWarning):
    """Some columns predict some rows perfectly, so their best coefficients are infinite."""


class UnseenLevelWarning(UserWarning):
    """A categorical column holds a level that the training rows did not."""
