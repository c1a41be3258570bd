"""Estimators. They see a game and never a model. Not part of the public interface."""

from ._estimate import estimate
from ._plan import ESTIMATORS, Plan, eligible, make_plan
from ._settings import RULES, SLOPE_ESTIMATORS, Preferences, Rule, Settings
from .runtime import Ranks
from .search import Inquiry, find_covers, one_for_each_feature, with_findings
from .walks import SLOPES_NOTE
