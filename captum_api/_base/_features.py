"""The map between an input's elements and its features."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor


class Features:
    """Which elements make up each feature.

    Args:
        ids: The distinct ids of at least 0, ascending, of shape (n,).
        masks: One int64 mask for each input, with as many dimensions as that input.
        shapes: The shapes of the inputs.
    """

    def __init__(
        self, ids: Tensor, masks: Sequence[Tensor], shapes: Sequence[Sequence[int]]
    ) -> None:
        self.ids, self.masks = ids, tuple(masks)
        self.shapes = tuple(tuple(shape) for shape in shapes)

    @cached_property
    def slots(self) -> tuple[Tensor, ...]:
        """Each element's feature, by position, or n if it belongs to no feature."""
        return tuple(
            torch.searchsorted(self.ids.to(mask.device), mask).masked_fill_(mask < 0, len(self))
            for mask in self.masks
        )

    def __len__(self) -> int:
        return self.ids.shape[0]

    @property
    def sizes(self) -> Tensor:
        """How many elements each feature has in each example, of shape (B, n)."""
        one = self.ids.new_ones(())
        return self.total([one.expand(shape) for shape in self.shapes])

    def places(self) -> Tensor | None:
        """If the features are regions of one picture, their centres, in sides of an average one."""
        slots = self.slots[0][0].cpu()
        if len(self.masks) > 1 or slots.ndim != 3 or (slots != slots[:1]).any():
            return None
        height, width = slots.shape[1:]
        pixels = torch.ones(height, width, device="cpu").nonzero().double()
        areas = slots[0].flatten().bincount(minlength=len(self) + 1)[:-1, None]
        sums = pixels.new_zeros(len(self) + 1, 2).index_add_(0, slots[0].flatten(), pixels)[:-1]
        return sums / areas / areas.double().mean().sqrt() if areas.all() else None

    def total(self, tensors: Sequence[Tensor]) -> Tensor:
        """Sums tensors of shape (..., *input shape) within features, into (..., B, n)."""
        totals = [self.total_of(index, tensor) for index, tensor in enumerate(tensors)]
        return sum(totals[1:], totals[0])

    def total_of(self, index: int, tensor: Tensor) -> Tensor:
        """The share of `total` that comes from one input."""
        leading = tensor.shape[: tensor.ndim - self.masks[index].ndim + 1]
        if self._is_elementwise:
            return tensor.reshape(*leading, len(self))
        slots = self.slots[index].to(tensor.device)
        summed = tensor.sum_to_size(*leading, *slots.shape[1:])
        summed = summed.reshape(*leading, math.prod(slots.shape[1:]))
        total = summed.new_zeros(*leading, len(self) + 1)
        total.scatter_add_(-1, _rows(slots).expand_as(summed), summed)
        return total[..., :-1].to(self.ids.device)

    def spread(self, values: Tensor) -> tuple[Tensor, ...]:
        """Copies values of shape (B, ..., n) to each element of their features."""
        leading = values.shape[:-1]
        if self._is_elementwise:
            return (values.clone().reshape((*leading, *self.shapes[0][1:])).contiguous(),)
        padded = torch.nn.functional.pad(values, (0, 1))
        spread = []
        for slots, shape in zip(self.slots, self.shapes, strict=True):
            rows = _rows(slots).to(values.device)
            index = rows.view(len(rows), *[1] * (len(leading) - 1), rows.shape[1])
            copied = padded.gather(-1, index.expand(*leading, rows.shape[1]))
            copied = copied.view(*leading, *slots.shape[1:])
            spread.append(copied.expand(*leading, *shape[1:]).contiguous())
        return tuple(spread)

    def present(self, coalitions: Tensor) -> list[Tensor]:
        """For coalitions (K, 1 or B, n), the elements taken from each input: (K, *mask shape)."""
        if self._is_elementwise:
            return [coalitions.reshape(*coalitions.shape[:2], *self.shapes[0][1:])]
        padded = torch.nn.functional.pad(coalitions, (0, 1), value=True)
        present = []
        for slots in self.slots:
            rows, table = _rows(slots), padded.to(slots.device)
            leading = (len(table), max(table.shape[1], len(rows)))
            chosen = table.expand(*leading, -1).gather(2, rows.expand(*leading, rows.shape[1]))
            present.append(chosen.view(*leading, *slots.shape[1:]))
        return present

    @cached_property
    def _is_elementwise(self) -> bool:
        """Whether the features are the elements of a single input, in their order."""
        mask = self.masks[0]
        return (
            len(self.masks) == 1
            and mask.shape == (1, *self.shapes[0][1:])
            and torch.equal(mask.flatten(), self.ids.to(mask.device))
        )


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), math.prod(tensor.shape[1:]))
