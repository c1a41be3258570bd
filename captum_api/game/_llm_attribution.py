"""Keeps the results right inside Captum's `LLMAttribution`."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch

from .._base import agree
from ._precision import Precision


def without_faulty_cache(forward_func: Any, additional_args: Any) -> Any:
    """The additional arguments, with `LLMAttribution`'s cache left out if it changes the results.

    Under transformers 5, it gives wrong log probabilities after the target's first token.
    """
    if getattr(forward_func, "__qualname__", "") != "LLMAttribution._forward_func":
        return additional_args
    prompt, answer, is_cached, inspect, by_tokens = additional_args
    if not (is_cached and by_tokens and len(answer) > 1):
        return additional_args
    precision = Precision()
    score = torch.no_grad()(partial(precision.run, forward_func, None, prompt, answer))
    plain = score(False, None, True)
    seen = torch.cat([plain, 0 * plain]).flatten()
    # One pass over the whole target is the next fastest way, but it calls no `inspect`.
    for cached, stepwise in [(True, True)] + [(False, False)] * (inspect is None):
        with suppress(Exception):  # Each architecture objects in its own way.
            if agree(score(cached, None, stepwise), plain, seen, precision.is_half):
                return prompt, answer, cached, inspect, stepwise
    return prompt, answer, False, inspect, True
