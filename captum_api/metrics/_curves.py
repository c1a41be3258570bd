"""Put the top features in, or take them out: the curves, and the count that matches the whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._base import check_choice, check_count
from ..game import Model, ModelGame
from ._probabilities import are_probabilities, logits_of, output_kind
from ._ranking import Ranking, Reduce, feature_scores

Order = Literal["most", "least"]
Values = Callable[[Tensor], Tensor]
COUNTS_AT_ONCE, KIND_STEPS = 16, 4


@dataclass(frozen=True, eq=False)
class Curve:
    """The model's output as features are inserted or removed.

    Attributes:
        fractions: The share of the features inserted or removed, from 0 to 1, of shape (K,).
        outputs: The output at each of them, of shape (B, K).

    Example:
        >>> curve = Curve(torch.tensor([0.0, 0.5, 1.0]), torch.tensor([[0.0, 4.0, 4.0]]))
        >>> curve.auc, curve.at(0.25)
        (tensor([3.]), tensor([2.]))
    """

    fractions: Tensor
    outputs: Tensor

    @property
    def auc(self) -> Tensor:
        """The area under each example's curve by the trapezoid rule, of shape (B,)."""
        return torch.trapezoid(self.outputs, self.fractions)

    def at(self, fraction: float) -> Tensor:
        """The output at `fraction`, of shape (B,); linear between two steps."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"fraction must lie in [0, 1], but received {fraction}. 30% is 0.3.")
        right = int((self.fractions < fraction).sum().clamp(1, len(self.fractions) - 1))
        low, high = self.fractions[right - 1], self.fractions[right]
        weight = (fraction - low) / (high - low)
        return self.outputs[:, right - 1].lerp(self.outputs[:, right], weight)


def insertion(
    forward_func: Callable[..., Any],
    inputs: Any,
    attributions: Any,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    steps: int = 10,
    reduce: Reduce = "mean",
    background: Any = None,
    perturbations_per_eval: int | None = None,
) -> Curve:
    """Start from the baseline and insert the features, highest attribution first.

    Higher is better. `at(0.3)` is the Insertion of Chang, Lee and Choi (2025). Where a step falls
    among tied features, the output is the mean over one fixed shuffle of them and its reverse, so
    that no position is favoured.

    Args:
        forward_func: The model, or any function of the inputs.
        inputs: A tensor or a tuple of tensors, with the batch first.
        attributions: What a Captum method returned for `inputs`, or an `Explanation`.
        baselines: What stands in for an absent feature; zero by default.
        target: The output to follow, in any form that Captum takes.
        additional_forward_args: Further arguments of `forward_func`.
        feature_mask: Elements that share an id move together; by default each moves alone.
        steps: The number of even steps from none of the features to all.
        reduce: How a feature's elements give its score: "mean" for methods that copy one value to
            all of them, "sum" for those that score each element, as Integrated Gradients does.
        background: Reference rows in place of `baselines`; outputs are averaged over them.
        perturbations_per_eval: Steps stacked in one call of the model; automatic by default.

    Example:
        >>> weights, x = torch.tensor([1.0, 4.0, 2.0, 3.0]), torch.ones(1, 4)
        >>> insertion(lambda x: x @ weights, x, x * weights, steps=4).outputs
        tensor([[ 0.,  4.,  7.,  9., 10.]])
    """
    arguments = forward_func, inputs, baselines, target, additional_forward_args, feature_mask
    values, ranking = _ranked(arguments, attributions, reduce, background, perturbations_per_eval)
    return trace(values, ranking, check_count("steps", steps))


def deletion(
    forward_func: Callable[..., Any],
    inputs: Any,
    attributions: Any,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    steps: int = 10,
    reduce: Reduce = "mean",
    order: Order = "most",
    background: Any = None,
    perturbations_per_eval: int | None = None,
) -> Curve:
    """Start from the input and remove the features in the order of their attributions.

    With `order="most"` the highest go first, and lower is better. With `order="least"` the lowest
    go first, higher is better, and `at(0.3)` is the Deletion of Chang, Lee and Choi (2025). The
    other arguments are those of :func:`insertion`.

    Example:
        >>> weights, x = torch.tensor([1.0, 4.0, 2.0, 3.0]), torch.ones(1, 4)
        >>> deletion(lambda x: x @ weights, x, x * weights, steps=4).outputs
        tensor([[10.,  6.,  3.,  1.,  0.]])
    """
    check_choice("order", order, ("most", "least"))
    arguments = forward_func, inputs, baselines, target, additional_forward_args, feature_mask
    values, ranking = _ranked(arguments, attributions, reduce, background, perturbations_per_eval)
    return trace(values, ranking, check_count("steps", steps), order)


def trace(values: Values, ranking: Ranking, steps: int, removing: Order | None = None) -> Curve:
    """The curve of insertion, or of `removing` in an order, averaged over two orders of ties."""
    counts = ranking.counts(steps)
    counts = ranking.n_features - counts if removing == "least" else counts
    first, mirrored = ranking.top(counts), ranking.top(counts, mirrored=True)
    if removing == "most":
        first, mirrored = ~first, ~mirrored
    outputs = values(first)
    tied = (first != mirrored).flatten(1).any(1)
    if tied.any():
        outputs = outputs.clone()
        outputs[tied] = (outputs[tied] + values(mirrored[tied])) / 2
    return Curve(torch.arange(steps + 1).to(outputs) / steps, outputs.T.contiguous())


def _ranked(
    arguments: tuple, attributions: Any, reduce: Reduce, background: Any, batch: int | None
) -> tuple[Values, Ranking]:
    """The game's values as (K, B), and the ranking of its features."""
    game = ModelGame(*arguments, background=background, perturbations_per_eval=batch)
    if len(game.shape) > 1 and game.shape[1] > 1:
        raise ValueError(
            f"The model gives {game.shape[1]} outputs for each example, and one is needed. "
            "Pass the `target` that the attributions explain."
        )
    ranking = Ranking(game, feature_scores(game, attributions, reduce))
    return lambda coalitions: game.values(coalitions).flatten(1), ranking


def features_to_match(
    forward_func: Callable[..., Any],
    inputs: Any,
    attributions: Any,
    baselines: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    threshold: float = 1e-3,
    outputs: str = "auto",
    reduce: Reduce = "mean",
    perturbations_per_eval: int | None = None,
    max_evaluations: int = 50_000,
) -> Tensor:
    r"""The fewest top features with which the model predicts what it does on the whole input.

    That is the least $k$ with $\mathrm{KL}(p \,\|\, p_k) <$ `threshold`, where $p$ is the softmax
    of the outputs and $p_k$ is the same with only the top $k$ features present (Chang, Lee and
    Choi, 2025, A.5). Lower is better. The divergence can rise again, so every $k$ is tried in turn.

    `outputs` says what the model returns: "logits" or "probabilities". The default finds out, so a
    final softmax or sigmoid changes no count. A single output is read as a binary classifier's.
    There is no target. Ties follow one fixed shuffle. More than `max_evaluations` features are
    refused. The other arguments are those of :func:`insertion`.

    Returns:
        The counts, of shape (B,).

    Example:
        >>> weights = torch.tensor([[0.0, 3.0, 0.0, 1.0], [0.0, 0.0, 0.0, 0.0]])
        >>> x = torch.ones(1, 4)
        >>> features_to_match(lambda x: x @ weights.T, x, x * weights[0])
        tensor([2])
    """
    check_choice("outputs", outputs, ("auto", "logits", "probabilities"))
    if not threshold > 0:
        raise ValueError(f"threshold must be above 0, but received {threshold!r}.")
    arguments = forward_func, inputs, baselines, None, additional_forward_args, feature_mask
    game = ModelGame(*arguments, perturbations_per_eval=perturbations_per_eval)
    n = game.n_features
    if n > max_evaluations:
        raise ValueError(
            f"{n:,} features need up to {n:,} evaluations, and max_evaluations is "
            f"{max_evaluations:,}. Group them with `feature_mask`, or raise the limit."
        )
    game.require_steady("features_to_match")
    ranking = Ranking(game, feature_scores(game, attributions, reduce))
    original = game.full_output()
    if original.ndim > 2 or len(original) != len(game.inputs[0]):
        raise ValueError(
            f"The output has shape {tuple(original.shape)}. Pass a model that returns logits of "
            "shape (batch, classes)."
        )
    if outputs == "auto":
        outputs = _find_kind(game, ranking, Model(forward_func, additional_forward_args))
    logits: Values = torch.clone
    if outputs == "probabilities":
        logits = partial(logits_of, add_up=are_probabilities(original))
    fewest = ranking.n_features
    for counts in torch.arange(n).split(COUNTS_AT_ONCE):
        if counts[0] >= fewest.max():
            break
        masked = game.values(ranking.top(counts[:, None]))
        matched = divergence(logits(original), logits(masked)) < threshold
        fewest = fewest.minimum(torch.where(matched, counts[:, None], n).amin(0))
    return fewest.to(game.device)


def _find_kind(game: ModelGame, ranking: Ranking, model: Model) -> str:
    seen = game.values(ranking.top(ranking.counts(KIND_STEPS))).flatten(0, 1)
    if kind := output_kind(seen, model, game.inputs):
        return kind
    raise ValueError(
        "The outputs lie between 0 and 1, and nothing shows whether they are probabilities. Pass "
        "outputs='probabilities' or outputs='logits'."
    )


def divergence(original: Tensor, masked: Tensor) -> Tensor:
    """KL(original ‖ masked) of shape (K, B), for logits of shapes (B, T) and (K, B, T)."""
    logits = torch.cat([original[None], masked]).reshape(1 + len(masked), len(original), -1)
    # A lone logit stands against 0.
    logs = pad(logits.cpu().double(), (0, int(logits.shape[-1] == 1))).log_softmax(-1)
    return (logs[0].exp() * (logs[0] - logs[1:])).sum(-1)
