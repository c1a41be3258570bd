r"""do-Shapley: attributions in the game $\nu(S) = E[Y \mid do(S = x_S)]$ of a causal model."""

from ._do_shapley import DoShapley
from ._graph import CausalGraph
from ._scm import UNCHECKED, StructuralCausalModel
from ._solving import count_walks

__all__ = ["CausalGraph", "DoShapley", "StructuralCausalModel", "count_walks"]
