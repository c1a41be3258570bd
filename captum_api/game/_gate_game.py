"""The game of a model's parts, such as its heads, in the mean over any number of examples."""

# A cached property may stand in for an attribute.
# mypy: disable-error-code="override"

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn

from .._base import agree
from ._batching import Batches, choose_batches, is_out_of_memory, record_footprint
from ._evaluation import forward_mode
from ._game import Game, OnBatch
from ._model import Model
from ._noise import is_noisy
from ._sharing import computed_once, other_lengths

T = TypeVar("T")
# More coalitions in one call share little more, and leave room for fewer examples.
_STACKED = 48


@dataclass(frozen=True)
class Parts:
    """Features that lie side by side in the last dimension of a layer's input or output.

    Attributes:
        block: A module around the layer. What comes before it is not affected by them.
    """

    layer: nn.Module
    at_input: bool
    features: range
    block: nn.Module

    def edited(self, edit: Callable[[Tensor], Tensor], *leading: int) -> AbstractContextManager:
        """`edit` gets and gives the activations as (*leading, positions, features, width)."""

        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return visit(value[0]), *value[1:]
            count = len(self.features)
            split = value.reshape(*leading, -1, count, value.shape[-1] // count)
            return edit(split).reshape(value.shape)

        if self.at_input:
            return self.layer.register_forward_pre_hook(lambda _, args: visit(args))
        return self.layer.register_forward_hook(lambda *call: visit(call[2]), prepend=True)


class Examples(Protocol):
    """A model with its inputs.

    Attributes:
        sample: An input of one example, on the model's device.
    """

    model: Model
    count: int
    sample: Tensor
    has_baselines: bool

    def scores(self, index: Tensor, *, of_baselines: bool = False) -> Tensor:
        """The explained number of each of the examples at `index`, from one call."""

    def scores_rows_alike(self) -> bool:
        """Whether a row's score is the same at any place in a batch."""


class GateGame(Game):
    """v(S): the mean score when each part outside S gives what it gave on the baseline, or zero.

    Args:
        parts: In the order in which the model computes them.
        batch_size: The most rows in one call.
    """

    shape = (1,)
    example_size = 10**6  # A model that has such parts is dear, whatever its input.
    fewer_features = "pass a smaller screen"

    @forward_mode()
    def __init__(self, examples: Examples, parts: Sequence[Parts], batch_size: int | None) -> None:
        self._examples, self._parts = examples, parts
        self._in_turn = torch.tensor([i for own in parts for i in own.features], device="cpu")
        self.n_features, self._count = len(self._in_turn), examples.count
        # How many features the model has computed when it leaves each block.
        ends = torch.tensor([len(own.features) for own in parts]).cumsum(0).tolist()
        self._block_ends = {own.block: end for own, end in zip(parts, ends, strict=True)}
        self._stand_ins: dict[Parts, Tensor] = {}
        self._splits = self._shares = True
        self._probe(batch_size)
        self.half_precision = examples.model.half_precision
        if examples.has_baselines:
            self._forward.run(self._count, self._keep_baselines)

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        # In this order, neighbours have the most in common.
        ordered, back = coalitions.cpu()[:, self._in_turn].unique(dim=0, return_inverse=True)
        gates = ordered[:, self._in_turn.argsort()]

        def total(own: Tensor, index: Tensor) -> Tensor:
            shared = partial(self._scores, own, index, shares=True)
            scores = _attempt(shared) if self._shares else None
            self._shares = scores is not None
            return (self._scores(own, index) if scores is None else scores).sum(1, keepdim=True)

        with forward_mode():
            return self._means(gates, total, 1, self._forward, on_batch)[back]

    def slopes(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> tuple[Tensor, Tensor]:
        columns = 1 + self.n_features
        both = self._means(coalitions.cpu(), self._with_slopes, columns, self._backward, on_batch)
        return both[:, :1], both[:, None, 1:]

    @cached_property
    def slope_obstacle(self) -> str | None:
        try:
            slopes = self._with_slopes(self._trial_gates()[:1], _span(0, 1))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return f"the backward pass failed ({str(error).splitlines()[0]})"
        return None if slopes.isfinite().all() else "the gradient is NaN or infinite"

    @cached_property
    def has_useful_slopes(self) -> bool:
        return not self.slope_obstacle

    def _probe(self, batch_size: int | None) -> None:
        """A shortcut is taken only after it has given what single examples give.

        Where a score depends on the row, all the examples are one, and each call holds just them.
        """
        gates, ends = self._trial_gates(), _span(0, self._count)[[0, -1]]
        first = partial(self._scores, gates[:1], ends[:1])
        with other_lengths(list(self._block_ends)) as self._other_lengths:
            known = _attempt(first) if _attempt(self._examples.scores_rows_alike) else None
        if known is not None:
            last = torch.cat([self._scores(own[None], ends[1:]) for own in gates])
            alone = torch.cat([known, last]).flatten()

        def gives_the_same(shares: bool) -> bool:
            """For two examples, and for two coalitions."""
            calls = (gates[:1], ends), (gates[:2], ends[1:])
            both = [_attempt(partial(self._scores, *call, shares=shares)) for call in calls]
            stacked = torch.cat([alone[:0], *(one.flatten() for one in both if one is not None)])
            return agree(stacked, alone[[0, 1, 1, 2]], alone, self._examples.model.half_precision)

        self._shares = known is not None and gives_the_same(shares=True)
        self._splits = self._shares or (known is not None and gives_the_same(shares=False))
        if not self._splits:
            self._count = batch_size = 1
        with record_footprint(sample := [self._examples.sample]) as footprint:
            known = first()
        self.noisy = is_noisy(first, known, known, self._examples.model.half_precision)
        self.require_steady("patching")
        self._forward = choose_batches(footprint, sample, batch_size, backward=False)
        self._backward = choose_batches(footprint, sample, batch_size, backward=True)

    def _trial_gates(self) -> Tensor:
        """All, all but the last, which shares every earlier block with it, and none."""
        gates = torch.ones(3, self.n_features, dtype=torch.bool, device="cpu")
        gates[1, self._in_turn[-1]] = gates[2] = False
        return gates

    def _keep_baselines(self, start: int, stop: int) -> None:
        def keep(own: Parts, activations: Tensor) -> Tensor:
            if own not in self._stand_ins:
                self._stand_ins[own] = activations.new_empty(self._count, *activations.shape[1:])
            self._stand_ins[own][start:stop] = activations
            return activations

        with ExitStack() as hooks:
            for own in self._parts:
                hooks.enter_context(own.edited(partial(keep, own), stop - start))
            self._call(_span(start, stop), of_baselines=True)

    def _means(
        self,
        gates: Tensor,
        total: Callable[[Tensor, Tensor], Tensor],
        columns: int,
        rows: Batches,
        on_batch: OnBatch | None,
    ) -> Tensor:
        """`total` sums over some examples. No call has more than `rows` rows."""
        means = torch.zeros(len(gates), columns, dtype=torch.float64, device="cpu")

        def of_gates(start: int, stop: int) -> None:
            sums, size = [], max(rows.size // (stop - start), 1)
            batches = Batches(size, rows.automatic)
            batches.run(
                self._count, lambda *own: sums.append(total(gates[start:stop], _span(*own)))
            )
            if batches.size < size:  # Memory ran out.
                rows.size = batches.size * (stop - start)
            means[start:stop] = torch.stack(sums).sum(0) / self._count
            if on_batch is not None:
                on_batch(stop - start)

        Batches(min(rows.size, _STACKED), rows.automatic).run(len(gates), of_gates)
        if not means.isfinite().all():
            raise ValueError(
                "The score or its gradient is NaN or infinite with some heads replaced. Pass "
                "baselines that the model can take."
            )
        return means

    def _with_slopes(self, gates: Tensor, index: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = gates.float().requires_grad_()
            sums = self._scores(leaf, index).sum(1)
            (slopes,) = torch.autograd.grad(sums.sum(), leaf)
        return torch.cat([sums.detach()[:, None], slopes], 1)

    def _scores(self, gates: Tensor, index: Tensor, *, shares: bool = False) -> Tensor:
        """Of each row of `gates` in each example at `index`: (K, examples), on the CPU."""
        differs, running = gates[1:, self._in_turn] != gates[:-1, self._in_turn], {}
        with ExitStack() as hooks:
            for block, end in self._block_ends.items() if shares else ():
                is_new = torch.cat([differs.new_ones(1), differs[:, :end].any(1)])
                rows = {len(gates) * len(index), int(is_new.sum()) * len(index)}
                if not (is_new.all() or rows & self._other_lengths):
                    running[block] = gates[is_new]
                    hooks.enter_context(computed_once(block, is_new, len(index)))
            for own in self._parts:
                kept = running.get(own.block, gates)[:, own.features.start : own.features.stop]
                if kept.requires_grad or not kept.all():
                    patch = partial(_patched, kept, self._stand_ins.get(own), index)
                    hooks.enter_context(own.edited(patch, len(kept), len(index)))
            return self._call(index.repeat(len(gates))).cpu().double().view(len(gates), -1)

    def _call(self, index: Tensor, *, of_baselines: bool = False) -> Tensor:
        if self._splits:
            return self._examples.scores(index, of_baselines=of_baselines)
        whole = _span(0, self._examples.count)
        return self._examples.scores(whole, of_baselines=of_baselines).mean()


def _patched(gates: Tensor, stand_ins: Tensor | None, index: Tensor, fresh: Tensor) -> Tensor:
    absent = 0 if stand_ins is None else stand_ins[index.to(stand_ins.device)]
    gates = gates.to(fresh.device)[:, None, None, :, None]
    if gates.is_floating_point():
        return absent + gates.to(fresh.dtype) * (fresh - absent)
    return torch.where(gates, fresh, absent)


def _span(start: int, stop: int) -> Tensor:
    return torch.arange(start, stop, device="cpu")


def _attempt(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except Exception as error:  # The user's code may object to other rows in any way.
        if is_out_of_memory(error):
            raise
        return None
