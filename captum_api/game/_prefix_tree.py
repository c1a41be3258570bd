"""Runs a decoder on many token sequences, and on each prefix that they share only once.

The sequences are the paths of a tree, whose tokens are laid out depth first in one long row. Each
token keeps its position in its own sequence and attends to its ancestors alone. The row goes
through the model in batches, and between them the key-value cache holds a single path. One
path, the trunk, is kept for later trees.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._batching import Batches

# The keys and the values of each layer.
States = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class PrefixTree:
    """Tensors with an entry for each token of the row.

    Attributes:
        subtree_ends: The index that follows the token's last descendant.
        wanted: Whether it is one of the last tokens of a sequence, whose logits are asked for.
        may_end_batch: Whether it ends a sequence, whose logits then test the batch's last place.
    """

    tokens: Tensor
    positions: Tensor
    subtree_ends: Tensor
    wanted: Tensor
    may_end_batch: Tensor

    @classmethod
    def of(cls, sequences: Sequence[list[int]], n_wanted: int) -> "PrefixTree":
        """Each sequence shares what it can with the one before it, so sorted ones share most."""
        tokens: list[int] = []
        positions: list[int] = []
        ends: dict[int, int] = {}
        remaining: list[int] = []
        path: list[int] = []
        for sequence in sequences:
            shared, most = 0, min(len(path), len(sequence) - n_wanted)
            while shared < most and tokens[path[shared]] == sequence[shared]:
                shared += 1
            ends.update(dict.fromkeys(path[shared:], len(tokens)))
            path[shared:] = range(len(tokens), len(tokens) + len(sequence) - shared)
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            remaining += reversed(range(len(sequence) - shared))
        subtree_ends = [ends.get(index, len(tokens)) for index in range(len(tokens))]
        ids, places, last, left = map(torch.tensor, (tokens, positions, subtree_ends, remaining))
        return cls(ids, places, last, left < n_wanted, left == 0)

    def __len__(self) -> int:
        return len(self.tokens)

    def visible(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Whether each key is the query or one of its ancestors: (queries, keys)."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.subtree_ends[keys])


@dataclass
class Trunk:
    """A sequence's tokens and states, from which a tree's first sequence takes its beginning."""

    tokens: list[int] = field(default_factory=list)
    states: States = field(default_factory=list)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the beginning that both have."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


def may_follow_tree(model: Any, length: int) -> bool:
    """Whether nothing that the model declares rules out a tree of sequences of this length."""
    config = model.config.get_text_config()
    return (
        not model.config.is_encoder_decoder
        and _takes(model, "position_ids")
        and not getattr(model, "_is_stateful", False)  # A recurrent state cannot be cut back.
        and config._attn_implementation in ("eager", "sdpa")  # The others take no full mask.
        and not hasattr(config, "window_size")  # It counts places in the row, not positions.
        and length <= (getattr(config, "sliding_window", None) or length)
    )


def follow_tree(
    model: Any,
    tree: PrefixTree,
    batches: Batches,
    take: Callable[[Tensor], object],
    trunk: Trunk,
    trunk_end: int | None,
) -> Tensor:
    """Hands `take` the logits (m, V) of each batch's wanted tokens, in the order of the row.

    The sequence that ends at `trunk_end`, if any, is stored in `trunk`.
    Returns each token's place among the keys that the model was shown with it.
    """
    from transformers import DynamicCache

    cache_name = "cache" if _takes(model, "cache") else "past_key_values"
    done = shared_length(trunk.tokens, tree.tokens[: int(tree.wanted.nonzero()[0])].tolist())
    path, places = torch.arange(done), tree.positions.clone()
    path_states = _states_at(trunk.states, path)

    def work(start: int, stop: int) -> None:
        nonlocal path, path_states
        start, stop = done + start, done + stop
        # A new cache for each batch, so that one that ran out of memory leaves no trace.
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(path_states):
            cache.update(keys, values, layer)
        batch = torch.arange(start, stop)
        seen = torch.cat([path, batch])
        hidden = ~tree.visible(batch, seen).to(model.device)
        mask = torch.zeros_like(hidden, dtype=model.dtype)
        logits = logits_at(
            model,
            tree.wanted[batch].nonzero()[:, 0] - len(batch),
            input_ids=tree.tokens[None, batch].to(model.device),
            position_ids=tree.positions[None, batch].to(model.device),
            attention_mask=mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)[None, None],
            use_cache=True,
            **{cache_name: cache},
        )
        kept = (tree.subtree_ends[seen] > stop).nonzero()[:, 0]
        shown = [(layer.keys, layer.values) for layer in cache.layers]
        states = _states_at(shown, kept)
        if trunk_end is not None and start <= trunk_end < stop:
            own = tree.visible(torch.tensor([trunk_end]), seen)[0].nonzero()[:, 0]
            trunk.tokens, trunk.states = tree.tokens[seen[own]].tolist(), _states_at(shown, own)
        take(logits[0])
        places[batch] = torch.arange(len(path), len(seen))
        path, path_states = seen[kept], states

    # Some models hold a table for as many keys as they have positions.
    most_keys = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    while done < len(tree):
        room = most_keys - len(path) if most_keys > len(path) else batches.size
        count = min(batches.size, room, len(tree) - done)
        if len(lasts := tree.may_end_batch[done : done + count].nonzero()):
            count = int(lasts[-1]) + 1
        batches.run(count, work)
        done += count
    return places


def logits_at(model: Any, positions: Tensor, **inputs: Any) -> Tensor:
    """A decoder's logits (B, positions, V), without those of other positions where it allows.

    The positions are negative: they count from the end, since an adapter may put tokens in front.
    """
    if _takes(model, "logits_to_keep"):
        return model(**inputs, logits_to_keep=positions.to(model.device), return_dict=True).logits
    return _at(model(**inputs, return_dict=True).logits, positions)


def _states_at(states: States, places: Tensor) -> States:
    return [(_at(keys, places), _at(values, places)) for keys, values in states if len(places)]


def _at(states: Tensor, positions: Tensor) -> Tensor:
    return states[..., positions.to(states.device), :]


def _takes(model: Any, argument: str) -> bool:
    # An adapter's own `forward` hands its keywords on to the model inside.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    return argument in inspect.signature(inner.forward).parameters
