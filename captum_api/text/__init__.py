"""Explain Hugging Face text classifiers by word, token or sentence."""

from ._explain import explain_text

__all__ = ["explain_text"]
