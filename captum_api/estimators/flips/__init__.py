"""Estimators of API from sampled pairs, at a cost linear in the features."""

from ._flips import Flips
from ._pooled import PooledFlips
