"""Stacked copies of a batch that have not come to differ yet are computed once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree


@contextmanager
def computed_once(block: nn.Module, is_new: Tensor, rows: int) -> Iterator[None]:
    """The block runs on the copies that `is_new` marks. Each other one takes the result before it.

    A copy has `rows` rows. The block's callers and other hooks see all the copies.
    """
    new, sources = is_new.nonzero()[:, 0], is_new.cumsum(0) - 1

    def picking(copies: Tensor, count: int) -> Callable[[Any], Any]:
        index = (copies[:, None] * rows + torch.arange(rows, device=copies.device)).flatten()

        def pick(tensor: Tensor) -> Tensor:
            return (
                tensor[index.to(tensor.device)] if tensor.shape[:1] == (count * rows,) else tensor
            )

        return lambda value: pytree.tree_map_only(Tensor, pick, value)

    narrow, widen = picking(new, len(is_new)), picking(sources, len(new))
    with (
        block.register_forward_pre_hook(lambda *call: narrow(call[1:]), with_kwargs=True),
        block.register_forward_hook(lambda *call: widen(call[2]), prepend=True),
    ):
        yield


@contextmanager
def other_lengths(blocks: Sequence[nn.Module]) -> Iterator[set[int]]:
    """In a call on one row, the lengths of the blocks' tensors that have no batch first.

    With as many rows, a table of positions would be taken for a part of the batch.
    """
    lengths: set[int] = set()

    def note(_: nn.Module, *values: Any) -> None:
        tensors = [one for one in pytree.tree_leaves(values) if isinstance(one, Tensor)]
        lengths.update(len(one) for one in tensors if one.ndim and len(one) != 1)

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(note, with_kwargs=True))
        yield lengths
