"""Aggregated Positive Interactions, Shapley values and do-Shapley behind Captum's `attribute`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import (
        causal,
        comparison,
        diagnostics,
        heads,
        masks,
        metrics,
        tables,
        text,
        vision,
        visualization,
    )
    from .acceleration import fast_copy
    from .attr import (
        AggregatedPositiveInteractions,
        InteractionShapleySampling,
        LayerAggregatedPositiveInteractions,
        LayerInteractionShapleySampling,
    )
    from .comparison import compare
    from .explanation import Backup, Explanation, importance, strongest_pairs
    from .players import explain_game

__all__ = [
    "AggregatedPositiveInteractions",
    "Backup",
    "Explanation",
    "InteractionShapleySampling",
    "LayerAggregatedPositiveInteractions",
    "LayerInteractionShapleySampling",
    "causal",
    "compare",
    "comparison",
    "diagnostics",
    "explain_game",
    "fast_copy",
    "heads",
    "importance",
    "masks",
    "metrics",
    "strongest_pairs",
    "tables",
    "text",
    "vision",
    "visualization",
]

# Names load on first use, so that each task pays only for its own dependencies.
_HOMES = {
    "AggregatedPositiveInteractions": "attr",
    "Backup": "explanation",
    "Explanation": "explanation",
    "InteractionShapleySampling": "attr",
    "LayerAggregatedPositiveInteractions": "attr",
    "LayerInteractionShapleySampling": "attr",
    "compare": "comparison",
    "explain_game": "players",
    "fast_copy": "acceleration",
    "importance": "explanation",
    "strongest_pairs": "explanation",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
        if name in __all__:
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
