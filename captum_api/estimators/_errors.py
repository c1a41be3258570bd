"""What a sample's own spread leaves out of its error: the large steps that it did not meet.

`benchmarks/estimators/constants.py` shows what the constants do to the coverage.
"""

import torch
from torch import Tensor

from ..game import Game
from ._estimator import Parts

# A result is a lone step by as much as it stands out beyond this many times the others' scatter.
_LONE = 5.0
# The features share this much of the lone steps' variance. Some of it is in their own already.
_BORROWED = 0.64
# A game looks additive if all that was seen to the contrary is under this share of one unseen step.
_FAINT = 0.02


def variance_of_rare_steps(samples: Tensor) -> Tensor:
    """What to add to the variance of every feature's sum of samples (K, n, G): (G,).

    As many steps were missed, on average, as were met just once (Good and Turing). Any feature may
    own them. A feature that is merely large has no lone step, so the small ones keep small errors.
    """
    count, squares = len(samples), (samples - samples.mean(0)).square()
    step = squares.amax(0).sqrt() * count / (count - 1)
    scatter = (squares.sum(0) - step.square() * (count - 1) / count).clamp(min=0).sqrt()
    return _BORROWED * (step - _LONE * scatter).clamp(min=0).square().mean(0)


def allow_for_unseen_step(parts: Parts, game: Game, evaluations: int) -> Parts:
    """A game that looked additive need not be: one coalition in so many may be off by its range."""
    if evaluations >= 2**game.n_features:
        return parts
    error, span = parts["std_error"], parts["values"].abs().sum(0)
    seen = parts["positive"] - parts["negative"] if "positive" in parts else error
    step, least = span / evaluations, rounding(game, span + parts["output"].abs())
    looks_additive = seen.amax(0) <= _FAINT * step + game.n_features * least
    return parts | {"std_error": error.maximum(looks_additive * step)}


def rounding(game: Game, sizes: Tensor) -> Tensor:
    """How far the game's outputs of these sizes may be off, as between two places in a batch."""
    return 4 * max(torch.finfo(kind).eps for kind in (game.output_dtype, sizes.dtype)) * sizes
