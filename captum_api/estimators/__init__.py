"""Estimators. They see a game and never a model. Not part of the public interface."""

from ._estimate import estimate
from ._settings import Settings
from ._surrogate import LEAST_WALKS as LEAST_SURROGATE_WALKS

__all__ = ["LEAST_SURROGATE_WALKS", "Settings", "estimate"]
