"""Explain an image classifier's decision on a photograph."""

from ._explain import explain_image

__all__ = ["explain_image"]
