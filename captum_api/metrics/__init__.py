"""How faithful an attribution is: put its top features in, or take them out, and watch the model.

The functions follow Captum's calling convention and take the result of any Captum method.
"""

from ._curves import Curve, deletion, insertion
from ._match import features_to_match

__all__ = ["Curve", "deletion", "features_to_match", "insertion"]
