"""The game of an answer: how likely a language model finds it after a prompt with some sources."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._answer_scorer import AnswerScorer
from ._game import OnBatch
from ._precision import Precision
from ._text_game import TextGame


class AnswerGame(TextGame):
    """v(S) is the log probability of the answer's tokens, or their probability.

    Args:
        precision: What `probe_language_model` gave.
        write: Makes the prompt from the positions of the present sources.
        tokenize: Gives each prompt's token ids.
        opening: The ids that are read before the answer, and not scored.
        answer: The answer's token ids.
        spans: Which of them each output sums, (T, tokens); None for one output that sums all.
        prompts_per_call: A batch holds as many tokens as this many full prompts.
    """

    def __init__(
        self,
        model: Any,
        precision: Precision,
        n_sources: int,
        write: Callable[[list[int]], str],
        tokenize: Callable[[list[str]], list[list[int]]],
        opening: list[int],
        answer: list[int],
        spans: Tensor | None = None,
        *,
        as_probability: bool = False,
        prompts_per_call: int | None = None,
    ) -> None:
        super().__init__(n_sources, (1,) if spans is None else (1, len(spans)), write)
        bare, full = tokenize([write([]), write(list(range(n_sources)))])
        batch_tokens = prompts_per_call and prompts_per_call * (len(full) + len(answer))
        self.scorer = AnswerScorer(model, opening, answer, bare, full, batch_tokens)
        self._ends = [bare, full]
        self._tokenize, self._as_probability = tokenize, as_probability
        self.spans = torch.ones(1, len(answer), dtype=torch.bool) if spans is None else spans
        if as_probability:  # That of a long answer is below the range of float32.
            self.result_dtype = torch.float64
        self._precision = precision
        # A constant that stays in 16 bits, such as a rotary frequency, adds no noise.
        self.half_precision = precision.is_half and not precision.widens

    def score(self, texts: list[str], on_batch: OnBatch) -> Tensor:
        sums = self._by_token(self._tokenize(texts), on_batch) @ self.spans.double().T
        return sums.exp() if self._as_probability else sums

    def ends_by_token(self) -> Tensor:
        """Each token's log probability with no source and with all, which the scorer remembers."""
        return self._by_token(self._ends, lambda count: None)

    def _by_token(self, prompts: list[list[int]], on_batch: OnBatch) -> Tensor:
        by_token = self._precision.run(self.scorer, prompts, on_batch).double()
        if not by_token.isfinite().all():
            raise ValueError(
                "The model gives a token of the answer a log probability that is NaN or infinite. "
                "Pass an answer that it can write, or load it with dtype=torch.float32."
            )
        return by_token
