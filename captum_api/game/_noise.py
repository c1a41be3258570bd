"""Whether a model gives other outputs for the same input."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._base import agree

# One unit behind a dropout of 0.2 gives 25 equal outputs in a row with a chance of 0.004.
_MOST_REPEATS = 24


def is_noisy(
    evaluate: Callable[[], Tensor], known: Tensor, seen: Tensor, half_precision: bool = False
) -> bool:
    """Whether `evaluate`, which gave `known`, gives something else. `seen` is that of `agree`.

    It is called once, or more often while it moves torch's generator on. That alone proves
    nothing, since some models draw numbers that they do not use.
    """
    for _ in range(_MOST_REPEATS):
        before = generator_states()
        if not agree(evaluate(), known, seen, half_precision):
            return True
        if before == generator_states():
            break
    return False


def watch_seed(evaluate: Callable[[], Tensor]) -> tuple[Tensor, bool]:
    """The result of a model that was just called, and whether it sets torch's seed in each call.

    Such a model is steady, but its draws for a row depend on the row's place in a batch.
    """
    before = torch.get_rng_state()
    torch.rand(1, device="cpu")
    moved, result, after = torch.get_rng_state(), evaluate(), torch.get_rng_state()
    if torch.equal(after, moved):
        torch.set_rng_state(before)
    return result, torch.equal(after, before)


def generator_states() -> list[bytes]:
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu)]
