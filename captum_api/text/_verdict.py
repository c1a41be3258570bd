"""Whether a part of an answer rests on the sources, on the model's memory, or on neither."""

import math
from dataclasses import replace
from numbers import Real

import torch
from torch import Tensor

from ..explanation.subjects import Answer, Sentence
from ..game import AnswerGame
from ._answer_tokens import AnswerTokens
from ._units import unit_spans

# In nats. docs/results/answers.md says how it was chosen.
MIN_GAIN = 3.0
# The geometric mean of the tokens' probabilities at which the model says them without a source.
_KNOWN = 0.5


def check_min_gain(min_gain: object) -> float:
    if isinstance(min_gain, bool) or not isinstance(min_gain, Real):
        raise TypeError(f"min_gain is {min_gain!r}. Pass a number such as {MIN_GAIN}.")
    if not 0 <= float(min_gain) < math.inf:
        raise ValueError(f"min_gain is {min_gain}. Pass a number from 0 up, such as {MIN_GAIN}.")
    return float(min_gain)


def with_verdicts(
    answer: Answer, game: AnswerGame, tokens: AnswerTokens, min_gain: float
) -> Answer:
    """`answer`, with a verdict on each of the game's outputs and on each sentence."""
    ends, sentences = game.ends_by_token(), None
    support, gain = verdicts(ends, game.spans, min_gain)
    if tokens.offsets is not None:
        places = unit_spans(tokens.text, "sentence")
        parts = overlapping(tokens.offsets, places)
        found = zip(places, parts, *verdicts(ends, parts, min_gain), strict=True)
        sentences = [Sentence(*at, word, float(g)) for at, part, word, g in found if part.any()]
    gain = gain.view(game.shape)
    return replace(answer, support=support, gain=gain, min_gain=min_gain, sentences=sentences)


def overlapping(offsets: list[tuple[int, int]], places: list[tuple[int, int]]) -> Tensor:
    """Whether each place in a text overlaps each of its tokens: (T, tokens)."""
    tokens, bounds = torch.tensor(offsets), torch.tensor(places).view(-1, 2)
    return (tokens[:, 0] < bounds[:, 1:]) & (tokens[:, 1] > bounds[:, :1])


def verdicts(ends: Tensor, parts: Tensor, min_gain: float) -> tuple[list[str], Tensor]:
    """Each part's verdict, and its gain Σ p · log(p / p₀).

    Args:
        ends: Each token's log p₀, with no source, and its log p, with all of them: (2, tokens).
        parts: Which tokens each part has, (T, tokens).
    """
    (bare, full), weights = ends, parts.to(ends)
    gains = (weights @ (full.exp() * (full - bare))).float()
    is_known = weights @ bare >= weights.sum(1) * math.log(_KNOWN)
    return [
        "supported" if gain >= min_gain else "from memory" if known else "unsupported"
        for gain, known in zip(gains, is_known, strict=True)
    ], gains
