"""The log probabilities of one answer's tokens after many prompts."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._base import agree
from ._batching import Batches
from ._game import OnBatch
from ._precision import Precision
from ._prefix_tree import PrefixTree, Trunk, follow_tree, logits_at, may_follow_tree, shared_length

# The log probabilities (prompts, answer tokens) of one answer, from the prompts' ids.
Scorer = Callable[[list[list[int]], OnBatch], Tensor]

# On a CPU, a longer batch of a tree loses more in attention than it gains in the other layers.
_CPU_TREE_TOKENS, _CPU_TOKENS, _ACCELERATOR_TOKENS = 384, 1024, 4096
_MOST_PADDING = 0.1
# Two ways to score a prompt are compared on the answer's token and on this many others.
_WITNESSES = 32
# Log probabilities span tens of nats, so they are allowed less of their range than other outputs.
_SLACK = 0.1


class AnswerScorer:
    """Scores an answer with a Hugging Face decoder or encoder-decoder. All texts are token ids.

    Args:
        opening: What is read before the answer and not scored. An encoder-decoder's begins with
            its start token.
        bare: The prompt with no source.
        full: The prompt with all of them. These two get a plain forward pass each.
        batch_tokens: The most tokens in one call, short of cutting a prompt that must stay whole.
            By default a size for the device, which is halved when memory runs out.

    Attributes:
        shares_prefixes: Whether prompts are scored as a tree. That ends when a check of it fails.
    """

    def __init__(
        self,
        model: Any,
        opening: list[int],
        answer: list[int],
        bare: list[int],
        full: list[int],
        batch_tokens: int | None = None,
    ) -> None:
        self._model, self._answer, self._ends = model, answer, [bare, full]
        self._read = opening + answer[:-1]
        self._known: dict[tuple[int, ...], Tensor] = {}
        self.shares_prefixes = may_follow_tree(model, len(full + opening + answer))
        self._checked_place: int | None = None
        self._checked_batch, self._trunk = False, Trunk()
        on_cpu = model.device.type == "cpu"
        sizes = (_CPU_TREE_TOKENS, _CPU_TOKENS) if on_cpu else (_ACCELERATOR_TOKENS,) * 2
        self._tree_batches = Batches(batch_tokens or sizes[0], batch_tokens is None)
        self._batch_tokens, self._automatic = batch_tokens or sizes[1], batch_tokens is None

    @torch.no_grad()
    def __call__(self, prompts: Sequence[list[int]], on_batch: OnBatch = lambda _: None) -> Tensor:
        """The log probabilities (prompts, answer tokens), on the CPU."""
        results = torch.zeros(len(prompts), len(self._answer))
        rows = []
        for row, prompt in enumerate(prompts):
            if prompt in self._ends:
                results[row] = self._alone(prompt)[:, 0]
                on_batch(1)
            else:
                rows.append(row)
        unreported = len(rows)

        def report(count: int) -> None:
            nonlocal unreported
            on_batch(min(count, unreported))
            unreported = max(unreported - count, 0)

        if rows and self.shares_prefixes:
            # Depth first. The first tree leads up to the full prompt, and later ones away from it.
            sign = 1 if self._checked_place is None else -1
            rows.sort(key=lambda i: (sign * shared_length(prompts[i], self._ends[1]), prompts[i]))
            results[rows] = self._by_checked_tree([prompts[i] for i in rows], report)
        if rows and not self.shares_prefixes:
            rows.sort(key=lambda row: len(prompts[row]))
            results[rows] = self._by_length([prompts[i] for i in rows], report)
        return results

    def _by_checked_tree(self, prompts: list[list[int]], on_batch: OnBatch) -> Tensor:
        """Scores a tree, and compares the prompts that are most at risk with plain passes.

        Some models go by a token's place in the batch, so the prompt that was moved furthest back
        is checked, unless one has passed further back. Some choose their rotary frequencies by
        the longest prompt, so the first tree ends with the longest and the shortest in one batch.
        """
        is_first, batches = self._checked_place is None, self._tree_batches
        scored = prompts + self._ends[::-1] * is_first
        tree = PrefixTree.of([prompt + self._read for prompt in scored], len(self._answer))
        lasts = tree.may_end_batch.nonzero()[:, 0]
        if is_first:
            tree.may_end_batch[lasts[-2]] = False
            if len(tree) <= batches.size:  # A second batch tests the cache.
                batches = Batches(len(tree) - 1, self._automatic)
        end_of_full = int(lasts[-2]) if is_first else None
        try:
            found, places = self._by_tree(tree, batches, on_batch, end_of_full)
        except Exception:  # Each architecture refuses such a mask or cache in its own way.
            self.shares_prefixes = False
            return torch.zeros(len(prompts), len(self._answer))
        place, furthest = map(int, (places * (places > tree.positions))[lasts].max(0))
        checked = [-1, -2] * is_first + [furthest] * (place > (self._checked_place or 0))
        self._checked_place = max(place, self._checked_place or 0)
        self.shares_prefixes = all(self._is_right(found[row], scored[row]) for row in checked)
        if not self.shares_prefixes:  # Its rows may disturb one another too.
            self._batch_tokens = 0
        return found[: len(prompts), :, 0]

    def _is_right(self, found: Tensor, prompt: list[int]) -> bool:
        plain = self._alone(prompt)
        return agree(found, plain[:, : found.shape[1]], plain.flatten(), slack=_SLACK)

    @torch.no_grad()
    def _alone(self, prompt: list[int]) -> Tensor:
        """A plain pass's log probabilities."""
        if (key := tuple(prompt)) not in self._known:
            (logits,) = _plain_logits(self._model, [prompt], [self._read], len(self._answer))
            self._known[key] = _log_probabilities(logits, torch.tensor(self._answer))
        return self._known[key]

    def _by_tree(
        self, tree: PrefixTree, batches: Batches, on_batch: OnBatch, trunk_end: int | None
    ) -> tuple[Tensor, Tensor]:
        """The log probabilities (prompts, answer tokens, witnesses), and the tokens' places."""
        length = len(self._answer)
        tokens = torch.tensor(self._answer).repeat(int(tree.wanted.sum()) // length)
        results, done = torch.zeros(len(tokens), 1 + _WITNESSES), 0

        def take(logits: Tensor) -> None:
            nonlocal done
            stop = done + len(logits)
            results[done:stop] = _log_probabilities(logits, tokens[done:stop])
            on_batch(stop // length - done // length)
            done = stop

        places = follow_tree(self._model, tree, batches, take, self._trunk, trunk_end)
        return results.unflatten(0, (-1, length)), places

    def _by_length(self, prompts: list[list[int]], on_batch: OnBatch) -> Tensor:
        """Plain passes on prompts that are sorted by length."""
        # A decoder that cannot follow a tree may not bear padding either.
        padding = _MOST_PADDING if self._model.config.is_encoder_decoder else 0
        results, start = torch.zeros(len(prompts), len(self._answer)), 0
        while start < len(prompts):
            stop = start + 1
            while (
                stop < len(prompts)
                and len(prompts[stop]) <= len(prompts[start]) * (1 + padding)
                and (stop + 1 - start) * (len(prompts[stop]) + len(self._answer))
                <= self._batch_tokens
            ):
                stop += 1
            self._run_group(prompts[start:stop], results[start:stop])
            if stop - start > 1 and not self._checked_batch:
                self._checked_batch = True
                # The scale of int8 follows the whole batch, so the row that sets it looks right.
                if not all(
                    self._is_right(results[i, :, None], prompts[i]) for i in (start, stop - 1)
                ):
                    self._batch_tokens = 0
                    continue
            on_batch(stop - start)
            start = stop
        return results

    def _run_group(self, prompts: list[list[int]], results: Tensor) -> None:
        def work(start: int, stop: int) -> None:
            read = [self._read] * (stop - start)
            logits = _plain_logits(self._model, prompts[start:stop], read, len(self._answer))
            tokens = torch.tensor(self._answer).expand(stop - start, -1)
            results[start:stop] = _log_probabilities(logits, tokens)[..., 0]

        batches = Batches(len(prompts), self._automatic)
        batches.run(len(prompts), work)
        if batches.size < len(prompts):
            self._batch_tokens = batches.size * (len(prompts[-1]) + len(self._answer))


@torch.no_grad()
def probe_language_model(model: Any, n_tokens: int) -> Precision:
    """Refuses a model whose predictions are random, or change with a later token."""
    a, b, c, d = (n_tokens * eighths // 8 for eighths in range(1, 5))
    precision = Precision()

    def agree_before(*later: int) -> bool:
        logits = precision.run(_plain_logits, model, [[a], [a]], [[b, x] for x in later], 2)
        first, second = logits[:, 0].float()
        return agree(first, second, first, precision.is_half, _SLACK)

    if agree_before(c, d):
        return precision
    if not agree_before(c, c):
        raise ValueError(
            "The model gives different outputs for the same prompt, and that noise would become "
            "credit. Call model.eval(). If it is random on purpose, pass explain_parts a function "
            "that fixes its seed."
        )
    raise TypeError(
        f"{type(model).__name__}'s prediction of a token changes with the tokens after it, so it "
        "would see the answer that it is to predict. Pass a model that reads from left to right, "
        "or an encoder-decoder."
    )


def _plain_logits(model: Any, prompts: list[list[int]], read: list[list[int]], n: int) -> Tensor:
    """The last n logits (prompts, n, V), when the model reads a row of `read` after each prompt."""
    width = max(map(len, prompts))

    def tensor(rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, device=model.device)

    if not model.config.is_encoder_decoder:
        ids = tensor([prompt + row for prompt, row in zip(prompts, read, strict=True)])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return logits_at(model, torch.arange(-n, 0), **inputs, use_cache=False)
    pad = getattr(model.config, "pad_token_id", None) or 0
    return model(
        input_ids=tensor([p + [pad] * (width - len(p)) for p in prompts]),
        attention_mask=tensor([[1] * len(p) + [0] * (width - len(p)) for p in prompts]),
        decoder_input_ids=tensor(read),
        use_cache=False,
        return_dict=True,
    ).logits[:, -n:]


def _log_probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    """Those of the tokens, and then of witnesses from all over the vocabulary: (..., 1 + W)."""
    witnesses = torch.arange(_WITNESSES) * logits.shape[-1] // _WITNESSES
    picked = torch.cat([tokens[..., None], witnesses.expand(*tokens.shape, -1)], -1)
    return logits.float().log_softmax(-1).gather(-1, picked.to(logits.device)).cpu()
