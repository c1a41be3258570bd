"""Where the features lie in the inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._base import Features
from ._file import saved


@saved
@dataclass(frozen=True, eq=False)
class Layout:
    """What it takes to spread values by feature over the inputs' elements.

    Attributes:
        feature_ids: The mask's distinct ids, ascending.
        feature_mask: The mask of each input.
        input_shapes: The shape of each input.
        tuple_input: Whether the inputs came as a tuple.
    """

    feature_ids: Tensor
    feature_mask: tuple[Tensor, ...]
    input_shapes: tuple[tuple[int, ...], ...]
    tuple_input: bool = False

    @classmethod
    def of_rows(
        cls, n_examples: int, n_features: int, device: torch.device | None = None
    ) -> "Layout":
        """Each element of a (B, n) input is a feature."""
        ids = torch.arange(n_features, device=device)
        return cls(ids, (ids[None],), ((n_examples, n_features),))

    def spread(self, values: Tensor) -> tuple[Tensor, ...]:
        """Values of shape (B, ..., n), copied to the elements of each input."""
        return Features(self.feature_ids, self.feature_mask, self.input_shapes).spread(values)
