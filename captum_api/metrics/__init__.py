"""How faithful an attribution is: put its top features in, or take them out, and watch the model.

The functions follow Captum's calling convention and take the result of any Captum method.
"""

from ._curves import (
    Curve,
    deletion,
    divergence,
    features_to_match,
    insertion,
    trace,
)
from ._probabilities import output_kind
from ._ranking import Ranking, Reduce, feature_scores, rank_correlation

__all__ = ["Curve", "deletion", "features_to_match", "insertion"]
