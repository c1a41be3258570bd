"""Searches that ask what happens without some features."""

from ._backups import find_covers, one_for_each_feature
from ._findings import FollowUp, add_findings, with_findings
from ._inquiry import Inquiry
from ._screen import Screen
from ._screen import usual_evaluations as screen_evaluations
from ._screened import after_screen, estimate_screened
from ._slope_screen import estimate_by_slopes, slope_screen_evaluations
