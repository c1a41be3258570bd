"""What an estimator needs of a game."""

from typing import Protocol

import torch
from torch import Tensor


class Game(Protocol):
    """Several games on the same n features: one for each example and explained output."""

    @property
    def n_features(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """(B,) or (B, T)."""

    @property
    def device(self) -> torch.device: ...

    def values(self, coalitions: Tensor) -> Tensor:
        """v(S), of shape (K, *shape), for each row S of a bool matrix (K, n)."""
