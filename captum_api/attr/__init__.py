"""The attribution classes, in Captum's calling convention."""

from ._attribution import (
    AggregatedPositiveInteractions,
    InteractionAttribution,
    InteractionShapleySampling,
)
from ._layer import LayerAggregatedPositiveInteractions, LayerInteractionShapleySampling

__all__ = [
    "AggregatedPositiveInteractions",
    "InteractionShapleySampling",
    "LayerAggregatedPositiveInteractions",
    "LayerInteractionShapleySampling",
]
