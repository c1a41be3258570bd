"""How close the `gradient` estimator comes to forward differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._base import check_count
from .._study import Study
from ..estimators import RULES, Rule, Settings
from ..game import ModelGame
from ..metrics import rank_correlation

COALITIONS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Agreement:
    """Two estimates from the same walks, for a sample of m features.

    Attributes:
        feature_ids: The sampled features, of shape (m,).
        gradient: Their values from slopes, of shape (B, m).
        difference: Their values from forward differences.
        correlation: The rank correlation of the two, of shape (B,).
    """

    feature_ids: Tensor
    gradient: Tensor
    difference: Tensor
    correlation: Tensor

    @property
    def scale(self) -> Tensor:
        """The total size of the `gradient` values over that of the others, of shape (B,)."""
        ours, theirs = self.gradient.abs().sum(1), self.difference.abs().sum(1)
        return torch.where(ours == theirs, 1, ours / theirs)


def gradient_agreement(
    forward_func: Callable[..., Any],
    inputs: Any,
    baselines: Any = None,
    target: Any = None,
    additional_forward_args: Any = None,
    feature_mask: Any = None,
    *,
    rule: str = "api",
    direction: str = "up",
    n_features: int = 12,
    n_samples: int = 4,
    stride: int = 1,
    seed: int = 0,
    perturbations_per_eval: int | None = None,
) -> Agreement:
    """Estimate some features' values twice along the same walks: by slopes, and by differences.

    This measures the bias that `std_error` leaves out. A walk of $L$ steps costs $L$ gradients and
    about $L m / 2$ forward passes. The first six arguments are those of `attribute`; with no
    target, each example's largest output is explained.

    Args:
        rule: "api", or "shapley" for the paper's Approx. SV.
        direction: API's side: "up", "down" or "auto".
        n_features: The number $m$ of features to sample.
        n_samples: The number of walks.
        stride: The features that join at each step.
        seed: Fixes the features and the walks.
        perturbations_per_eval: Coalitions stacked in one call of the model.

    Example:
        >>> product = lambda x: x[:, 0] * x[:, 1] + 3 * x[:, 2]
        >>> gradient_agreement(product, torch.ones(1, 3)).scale
        tensor([1.], dtype=torch.float64)
    """
    Settings(rule=rule, direction=direction)  # Refuses an unknown one.
    for name, count in {"n_features": n_features, "n_samples": n_samples, "stride": stride}.items():
        check_count(name, count)
    arguments = forward_func, inputs, baselines, target, additional_forward_args, feature_mask
    game = Study(*arguments, perturbations_per_eval).with_target().game
    generator = torch.Generator().manual_seed(seed)
    sample = torch.randperm(game.n_features, generator=generator)[:n_features].sort().values
    walks = [torch.randperm(game.n_features, generator=generator) for _ in range(n_samples)]
    ends = game.values(torch.tensor([[False], [True]]).expand(2, game.n_features))
    up = game.sides(direction, *ends).cpu()[:, None] > 0
    estimates = [_walk(game, ranks, sample, stride, RULES[rule], up) for ranks in walks]
    gradient, difference = torch.stack(estimates).mean(0)
    correlation = rank_correlation(gradient, difference, game.held[:, sample])
    return Agreement(game.features.ids.cpu()[sample], gradient, difference, correlation)


def _walk(
    game: ModelGame, ranks: Tensor, sample: Tensor, stride: int, rule: Rule, up: Tensor
) -> Tensor:
    """One walk's two estimates, of shape (2, B, m)."""
    sizes = torch.arange(0, int(ranks[sample].max()) + 1, stride)
    absent = ranks[sample] >= sizes[:, None]
    chunks = sizes.split(max(1, COALITIONS_AT_ONCE // len(sample)))
    marginals = torch.cat([_marginals(game, ranks < chunk[:, None], sample) for chunk in chunks])
    changes = marginals.diff(dim=0) * absent[1:, None, None]
    solo = marginals[0, 1]
    return rule.apply(solo, changes.clamp(min=0).sum(0), changes.clamp(max=0).sum(0), up)


def _marginals(game: ModelGame, coalitions: Tensor, sample: Tensor) -> Tensor:
    """The sampled features' slopes and, where absent, their differences: (K, 2, B, m)."""
    values, slopes = (result.cpu().double() for result in game.slopes(coalitions))
    step, position = (~coalitions[:, sample]).nonzero().unbind(1)
    joined = coalitions[step].scatter(1, sample[position, None], True)
    differences = torch.zeros_like(slopes[..., sample])
    differences[step, :, position] = game.values(joined).cpu().double() - values[step]
    return torch.stack([slopes[..., sample], differences], dim=1)
