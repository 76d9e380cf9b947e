"""Standard errors, tests and effects. Nothing here runs during `fit`."""

from .methods import InferenceMixin, NetworkEffectsMixin

__all__ = ["InferenceMixin", "NetworkEffectsMixin"]
