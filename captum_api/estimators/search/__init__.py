"""Searches that ask what happens without some features."""

from ._evidence import find_evidence, with_evidence
from ._screen import most_evaluations as most_screen_evaluations
from ._screened import estimate_screened
