"""The attribution classes, in Captum's calling convention."""

from ._methods import AggregatedPositiveInteractions, InteractionShapleySampling

__all__ = ["AggregatedPositiveInteractions", "InteractionShapleySampling"]
