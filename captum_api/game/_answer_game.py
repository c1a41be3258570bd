"""The game of an answer: how likely a language model finds it after a prompt with some sources."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._answer_scorer import Scorer
from ._game import OnBatch
from ._text_game import TextGame


class AnswerGame(TextGame):
    """v(S) is the log probability of the answer's tokens, or their probability.

    Args:
        write: Makes the prompt from the positions of the present sources.
        tokenize: Gives each prompt's token ids.
        n_tokens: The length of the answer that `scorer` scores.
        spans: Which of its tokens each output sums, (T, tokens); None for one that sums all.
    """

    def __init__(
        self,
        scorer: Scorer,
        n_sources: int,
        write: Callable[[list[int]], str],
        tokenize: Callable[[list[str]], list[list[int]]],
        n_tokens: int,
        spans: Tensor | None = None,
        *,
        as_probability: bool = False,
        half_precision: bool = False,
    ) -> None:
        super().__init__(n_sources, (1,) if spans is None else (1, len(spans)), write)
        self._ends = tokenize([write([]), write(list(range(n_sources)))])
        self._scorer, self._tokenize, self._as_probability = scorer, tokenize, as_probability
        self.spans = torch.ones(1, n_tokens, dtype=torch.bool) if spans is None else spans
        if as_probability:  # That of a long answer is below the range of float32.
            self.result_dtype = torch.float64
        self.half_precision = half_precision

    def score(self, texts: list[str], on_batch: OnBatch) -> Tensor:
        sums = self._by_token(self._tokenize(texts), on_batch) @ self.spans.double().T
        return sums.exp() if self._as_probability else sums

    def ends_by_token(self) -> Tensor:
        """Each token's log probability with no source and with all, which the scorer remembers."""
        return self._by_token(self._ends, lambda count: None)

    def _by_token(self, prompts: list[list[int]], on_batch: OnBatch) -> Tensor:
        by_token = self._scorer(prompts, on_batch).double()
        if not by_token.isfinite().all():
            raise ValueError(
                "The model gives a token of the answer a log probability that is NaN or infinite. "
                "Pass an answer that it can write, or load it with dtype=torch.float32."
            )
        return by_token
