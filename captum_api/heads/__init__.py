"""Which attention heads carry a transformer's output, and which back them up."""

from ._explain import explain_heads

__all__ = ["explain_heads"]
