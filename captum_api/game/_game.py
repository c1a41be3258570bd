"""All that an estimator may ask of a game."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..explanation import Layout

OnBatch = Callable[[int], object]


class Game(ABC):
    """Several games on the same n features: one for each example and explained output.

    A subclass sets `n_features` and `shape`, and gives `values`. The rest has defaults.

    Attributes:
        shape: (B,) or (B, T).
        result_dtype: That of the explanation's tensors.
        example_size: An evaluation's cost, as the elements of one example's inputs.
        holds_every_feature: Whether every example has every feature.
        places: For the regions of a picture, their centres: (n, 2) in float64 on the CPU. The unit
            is the side of an average region.
        noisy: Whether two evaluations of one coalition may differ, so that none can be reused.
        half_precision: Whether the values carry the rounding of 16-bit numbers, since the model
            could not be computed in float32.
        known_ends: v(∅) and v(all), of shape (2, *shape), if they are known without more work.
        slope_obstacle: Why `slopes` cannot be called, or None if it can.
        has_useful_slopes: Whether the slopes can stand in for differences of values.
        took_shortcut: Whether it has given values by a way that is only spot-checked.
        shortcut_failed: Whether such a check has failed, so that the way is no longer taken.
        n_classes: If whole classes of coalitions share a value, and so an evaluation, how many
            there are. `shapley_by_classes` then works.
        fewer_features: How the user can get a game of fewer features, for a refusal.
    """

    n_features: int
    shape: tuple[int, ...]
    device = torch.device("cpu")
    result_dtype = torch.float32
    example_size = 0
    holds_every_feature = True
    places: Tensor | None = None
    noisy = False
    half_precision = False
    known_ends: Tensor | None = None
    slope_obstacle: str | None = "this game has no gradient"
    has_useful_slopes = False
    took_shortcut = shortcut_failed = False
    n_classes: int | None = None
    fewer_features = "explain fewer features"

    @property
    def output_dtype(self) -> torch.dtype:
        """That of v(∅) and v(all), which may need more digits than their difference."""
        return self.result_dtype

    @abstractmethod
    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        """v(S), of shape (K, *shape), for each row S of a bool matrix (K, n).

        A slow game calls `on_batch` with the number of coalitions that it has just finished.
        """

    def values_by_example(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        """`values`, where each example has coalitions of its own: (K, B, n).

        A game of many examples overrides this, which does the work of all for each one.
        """
        own = [self.values(rows)[:, example] for example, rows in enumerate(coalitions.unbind(1))]
        return torch.stack(own, 1)

    def slopes(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> tuple[Tensor, Tensor]:
        """v(S), and its slope in each feature's presence, of shape (K, *shape, n)."""
        raise NotImplementedError(self.slope_obstacle)

    def shapley_by_classes(self) -> tuple[Tensor, Tensor, Tensor]:
        """v(∅), v(all) and the exact Shapley values, of shape (*shape, n)."""
        raise NotImplementedError

    def sides(self, direction: str, empty: Tensor, full: Tensor) -> Tensor:
        """+1 or −1 for each output. "auto" is −1 where it fell by more than its rounding."""
        if direction != "auto":
            return torch.full_like(full, 1 if direction == "up" else -1, dtype=torch.int64)
        return 1 - 2 * (full < empty - self.rounding_of_change(empty, full)).long()

    def rounding_of_change(self, empty: Tensor, full: Tensor) -> Tensor:
        """How far v(all) may lie from v(∅) through rounding alone."""
        return 4 * torch.finfo(self.output_dtype).eps * empty.abs().maximum(full.abs())

    def require_steady(self, purpose: str) -> None:
        if self.noisy:
            raise ValueError(
                f"The model gives different outputs for the same input, and {purpose} would take "
                "that noise for an effect. Call model.eval(). If the model is random on purpose, "
                "fix its seed inside the function that you pass."
            )

    def require_slopes(self) -> None:
        if self.slope_obstacle:
            raise ValueError(
                f"The gradient estimator cannot run: {self.slope_obstacle}. "
                "estimator='difference', with stride=1, needs forward passes only."
            )

    def full_output(self) -> Tensor:
        """v(all), of shape `shape`."""
        return self.values(torch.ones(1, self.n_features, dtype=torch.bool, device=self.device))[0]

    def describe_inputs(self) -> dict[str, Any]:
        """The fields of an `Explanation` that say what the features are."""
        return {"layout": Layout.of_rows(self.shape[0], self.n_features, self.device)}
