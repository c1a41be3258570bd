"""Explain text classifiers, the answers of language models, and any function of a text."""

from ._answer import explain_answer
from ._explain import explain_text
from ._parts import explain_parts
from ._prompts import Prompts
from ._served_model import ServedModel
from ._sources import name_sources
from ._units import unit_spans
from ._verdict import check_min_gain

__all__ = ["ServedModel", "explain_answer", "explain_parts", "explain_text"]
