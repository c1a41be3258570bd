"""Results of a game on some of the features, as results on all of them."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ._backups import Backup
from ._evidence import Evidence


def among_all(part: Tensor, positions: Tensor, n: int, first_dim: int = 0) -> Tensor:
    """With zeros for the other features, along each dimension from `first_dim` on."""
    for dim in range(first_dim, part.ndim):
        zeros = part.new_zeros(*part.shape[:dim], n, *part.shape[dim + 1 :])
        part = zeros.index_copy(dim, positions, part)
    return part


def renumbered(found: Any, positions: list[int]) -> Any:
    """Evidence or backups, or nested lists of them, with feature i at `positions[i]`."""

    def of(members: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(positions[member] for member in members)

    if isinstance(found, Backup):
        return replace(found, feature=positions[found.feature], cover=of(found.cover))
    if isinstance(found, Evidence):
        sufficient, necessary = list(map(of, found.sufficient)), list(map(of, found.necessary))
        return replace(found, sufficient=sufficient, necessary=necessary)
    return [renumbered(inner, positions) for inner in found]
