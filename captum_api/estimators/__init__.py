"""Estimators. They see a game and never a model. Not part of the public interface."""

from ._estimate import estimate
from ._settings import Settings

__all__ = ["Settings", "estimate"]
