"""Estimators. They see a game and never a model. Not part of the public interface."""

from ._estimate import ESTIMATORS, choose, eligible, estimate
from ._settings import RULES, Rule, Settings
from .runtime import Ranks
from .search import with_evidence
from .search._screened import estimate_screened
