"""Games in which a coalition is a text: the parts that are present, with the others deleted."""

# A cached property may stand in for an attribute.
# mypy: disable-error-code="override"

import hashlib
import pickle
import random
import reprlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._batching import Batches
from ._game import Game, OnBatch
from ._noise import generator_states, is_noisy
from ._precision import Precision

# Texts are written and scored in groups, so that memory does not grow with the coalitions.
_GROUP = 512
_TEXTS_PER_CALL = 64


class TextGame(Game):
    """Scores each distinct text once. `write` makes the text from the present parts' positions."""

    def __init__(
        self, n_features: int, shape: tuple[int, ...], write: Callable[[list[int]], str]
    ) -> None:
        self.n_features, self.shape, self._write = n_features, shape, write
        self._group = _GROUP
        self._scores: dict[bytes, list[float]] = {}

    @property
    def n_scored(self) -> int:
        return len(self._scores)

    def score(self, texts: list[str], on_batch: OnBatch) -> Tensor:
        """The outputs for texts that are new, of shape (K, outputs)."""
        raise NotImplementedError

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        report = on_batch or (lambda count: None)
        # These are sorted, so coalitions that begin alike fall into one group.
        distinct, inverse = coalitions.unique(dim=0, return_inverse=True)
        report(len(coalitions) - len(distinct))
        rows = []
        for group in distinct.split(self._group):
            texts = [self._write(_present(row)) for row in group]
            keys = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
            new = {k: text for k, text in zip(keys, texts, strict=True) if k not in self._scores}
            report(len(texts) - len(new))
            if new:
                scores = self.score(list(new.values()), report)
                self._scores.update(zip(new, scores.tolist(), strict=True))
            rows += [self._scores[key] for key in keys]
        return torch.tensor(rows, dtype=torch.float64).view(-1, *self.shape)[inverse]


class ScoreGame(TextGame):
    """v(S) is what a user's function gives for the text."""

    def __init__(
        self,
        function: Callable[[list[str]], Any],
        n_features: int,
        write: Callable[[list[int]], str],
        texts_per_call: int | None = None,
    ) -> None:
        super().__init__(n_features, (1,), write)
        self._function = function
        self._batches = Batches(texts_per_call or _TEXTS_PER_CALL, texts_per_call is None)
        self._group = max(_GROUP, self._batches.size)
        self._precision = Precision()

    @cached_property
    def _ends(self) -> tuple[Tensor, bool]:
        """v(∅) and v(all), and whether the function drew random numbers for them."""
        before = _random_states()
        ends = super().values(torch.tensor([[False], [True]]).expand(-1, self.n_features))
        return ends.to(self.result_dtype), before != _random_states()

    @cached_property
    def noisy(self) -> bool:
        """Users may pay for a text, so one is scored again only where there is cause."""
        (ends, drew), whole = self._ends, self._write(list(range(self.n_features)))

        def alone() -> Tensor:
            return self.score([whole])[0].to(ends)

        if not (drew and is_noisy(alone, ends[1], ends[:, 0])):
            return False
        if is_noisy(alone, alone(), ends[:, 0]):
            return True
        # It sets its seed, so a text's draws depend on its place in the call.
        self._batches.size, self._scores = 1, {}
        return False

    @cached_property
    def half_precision(self) -> bool:
        _ = self._ends  # The first call shows it.
        return self._precision.is_half

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        if not self.noisy:
            return super().values(coalitions, on_batch)
        groups = ([self._write(_present(row)) for row in rows] for rows in coalitions.split(_GROUP))
        return torch.cat([self.score(texts, on_batch) for texts in groups])

    @torch.no_grad()
    def score(self, texts: list[str], on_batch: OnBatch | None = None) -> Tensor:
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        scores = torch.zeros(len(texts), 1, dtype=torch.float64)

        def work(start: int, stop: int) -> None:
            rows = by_length[start:stop]
            result = self._precision.run(self._function, [texts[row] for row in rows])
            numbers = _as_numbers(result, len(rows))
            for row, finite in zip(rows, numbers.isfinite().tolist(), strict=True):
                if not finite:
                    raise ValueError(
                        f"score gave NaN or infinity for the text {reprlib.repr(texts[row])}. It "
                        "must give a finite number for any choice of the parts, even for none."
                    )
            self.result_dtype = torch.promote_types(self.result_dtype, numbers.dtype)
            scores[rows, 0] = numbers.double()
            if on_batch:
                on_batch(len(rows))

        self._batches.run(len(texts), work)
        return scores


def _present(coalition: Tensor) -> list[int]:
    return coalition.nonzero()[:, 0].tolist()


def _random_states() -> bytes:
    return pickle.dumps((generator_states(), random.getstate(), np.random.get_state()))


def _as_numbers(result: Any, count: int) -> Tensor:
    """One number for each text, on the CPU."""
    try:
        if isinstance(result, list | tuple) and result and isinstance(result[0], Tensor):
            result = torch.stack(list(result))
        numbers = result if isinstance(result, Tensor) else torch.from_numpy(np.array(result))
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"score returned {reprlib.repr(result)}. It must return a number for each text. Pick "
            "the number in a function of your own, such as "
            "`lambda texts: [result['score'] for result in rerank(texts)]`."
        ) from error
    if numbers.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"score was given {count} text(s) and returned numbers of shape "
            f"{tuple(numbers.shape)}. It must return one number for each text of its list."
        )
    return numbers.detach().cpu().flatten()
