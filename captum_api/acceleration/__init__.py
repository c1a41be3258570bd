"""A faster copy of a model, for outputs and input gradients."""

from ._copy import fast_copy

__all__ = ["fast_copy"]
