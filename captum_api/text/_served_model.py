"""A model behind a server that echoes a prompt with its scores, and the checks of those."""

# A cached property may stand in for an attribute.
# mypy: disable-error-code="override"

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from .._base import check_count, listed, public_name
from ..game import OnBatch, Scorer
from ._language_model import LanguageModel, OtherTokens, Written, continuation, encode
from ._server import WHICH_SERVERS, Completion, Rejected, Server

# A model is unsure how this goes on, so the scores of its next tokens differ from one another.
_STORY, _STORY_TOKENS = "Once upon a time,", 8
# In nats. Near 20, the logits of bfloat16 are an eighth apart. A shift costs several nats.
_ROUNDING = 0.5
# The tokens of a prompt that could merge with its answer's.
_SEAM = 16
_OTHER_TOKENIZER = "Pass the tokenizer of the model that is served (--tokenizer)."
_SHIFT = (
    "Its scores may be shifted by one token. Those of llama-cpp-python are, where a prompt lacks "
    "the model's start token: start it with --kv_overrides tokenizer.ggml.add_bos_token=bool:true."
)


class ServedModel:
    """A language model behind a server, to pass to :func:`explain_answer` in place of a local one.

    The server must score a given text, through ``/v1/completions`` with ``echo``. That is checked
    before the first question, so keep one ``ServedModel`` for all of them.

    Args:
        client: An ``openai.OpenAI``. It holds the address, the key, the retries and the timeouts.
        name: The model's name on the server.
        max_concurrency: The most requests that one explanation has open at a time.
    """

    def __init__(self, client: Any, name: str, max_concurrency: int = 8) -> None:
        # Whoever has a client has imported the package.
        if not isinstance(client, getattr(sys.modules.get("openai"), "OpenAI", ())):
            raise TypeError(
                f"client is a {type(client).__name__}. Pass openai.OpenAI(base_url=..., "
                "api_key=...), from `pip install openai`."
            )
        if not (isinstance(name, str) and name.strip()):
            raise ValueError(f"name is {name!r}. Pass the model's name on the server.")
        self._server = Server(client, name)
        self._max_concurrency = check_count("max_concurrency", max_concurrency)
        self._passed: dict[tuple[Any, ...], _Habits] = {}


@dataclass(frozen=True)
class _Habits:
    """Whether a server takes ids or only texts, and whether it puts a start token before them."""

    takes_ids: bool
    adds_start: bool


class EchoingModel(LanguageModel):
    """A `ServedModel` with its tokenizer."""

    def __init__(self, model: ServedModel, tokenizer: Any) -> None:
        self._server, self._passed = model._server, model._passed
        self._max_concurrency, self.tokenizer = model._max_concurrency, tokenizer
        self.name = public_name(self._server.name)
        self._marks = {i: token.content for i, token in tokenizer.added_tokens_decoder.items()}
        self._spell = cache(lambda token: self._decode([token]))

    @cached_property
    def limit(self) -> int:
        # A server that does not tell refuses a longer prompt itself, or fails `_scores`.
        told = self._server.listed.get(self._server.name, {}).get("max_model_len")
        return (told or sys.maxsize) - 1  # It writes one token after those that it scores.

    def write(self, prompt: list[int], opening: list[int], max_new_tokens: int) -> Written:
        read, habits = prompt + opening, self.check(prompt)
        found = self._send(habits, read, min(max_new_tokens, self.limit - len(read)))
        ids, _ = continuation(self.tokenizer, "", found.text)
        return Written(opening, ids, found.is_cut, ["temperature 0, with the server's defaults"])

    def scorer(
        self,
        opening: list[int],
        answer: list[int],
        bare: list[int],
        full: list[int],
        prompts_per_call: int | None = None,
    ) -> Scorer:
        # With jitter, a second request would set the verdict and the values apart.
        ends: dict[tuple[int, ...], list[float]] = {}

        def one(prompt: list[int], habits: _Habits) -> list[float]:
            if (known := ends.get(tuple(prompt))) is None:
                if not habits.takes_ids:
                    self._check_seam(prompt + opening, answer)
                known = self._scores(habits, prompt + opening, answer)
            if prompt in (bare, full):
                ends[tuple(prompt)] = known
            return known

        def score(prompts: list[list[int]], on_batch: OnBatch) -> Tensor:
            rows, habits = [], [self.check(prompt) for prompt in prompts]
            with ThreadPoolExecutor(self._max_concurrency) as pool:
                for row in pool.map(one, prompts, habits):  # An error cancels those that wait.
                    rows.append(row)
                    on_batch(1)
            return torch.tensor(rows, dtype=torch.float64)

        return score

    def check(self, prompt: list[int]) -> _Habits:
        start = [i for i in prompt[:1] if i in self._marks]
        key = (self.tokenizer, *start)
        if key not in self._passed:
            habits = self._find_habits()
            self._check_name()
            self._check_echo(habits, start + encode(self.tokenizer, "", _STORY)[0])
            self._passed[key] = habits
        return self._passed[key]

    def _find_habits(self) -> _Habits:
        ids, _ = encode(self.tokenizer, "", "a")
        with suppress(Rejected):
            return _Habits(True, self._server.complete(ids, 1).n_read > len(ids))
        return _Habits(False, self._server.complete("a", 1).n_read > len(ids))

    def _check_name(self) -> None:
        """A name that is not on the server's list may be an alias, unless any other works too."""
        server = self._server
        if server.listed and server.name not in server.listed:
            with suppress(Rejected):
                server.complete("a", 1, model="no-such-model")
                raise ValueError(
                    f"The server has no model {self.name!r}, and would answer with another. Pass "
                    f"one of its names (--model): {server.quoted(listed(list(server.listed)))}."
                )

    def _check_echo(self, habits: _Habits, story: list[int]) -> None:
        """The model writes a few tokens. Echoed, they must get the same scores."""
        written = self._send(habits, story, _STORY_TOKENS, logprobs=1)
        ids, _ = continuation(self.tokenizer, "", written.text)
        echoed = self._scores(habits, story, ids) if ids else []
        gaps = []
        for i, token, own, score in zip(ids, written.tokens, written.scores, echoed, strict=False):
            if own is None or not self._is_spelled(i, token):
                break  # It wrote the text in other tokens than the tokenizer makes of it.
            gaps.append(abs(own - score))
        if not gaps:
            raise ValueError(
                f"The server cannot be checked: after {_STORY!r}, its model wrote no token of this "
                f"tokenizer. {_OTHER_TOKENIZER}"
            )
        if max(gaps) > _ROUNDING:
            raise ValueError(
                f"The server's score of a given token differs by {max(gaps):.1f} nats from the one "
                f"that it gave while it wrote that token, which is more than rounding. {_SHIFT}"
            )

    def _send(self, habits: _Habits, ids: list[int], max_tokens: int, **options: Any) -> Completion:
        ids = ids[1:] if habits.adds_start and ids[0] == self.tokenizer.bos_token_id else ids
        prompt = ids if habits.takes_ids else self._decode(ids)
        return self._server.complete(prompt, max_tokens, **options)

    def _check_seam(self, prompt: list[int], answer: list[int]) -> None:
        seam, _ = encode(self.tokenizer, "", self._decode(prompt[-_SEAM:] + answer))
        if seam[-len(answer) :] != answer:
            raise OtherTokens(
                "The server takes only texts, and in one text the answer's first token merges "
                "with the prompt's last. End the prompt with a colon or a line break, and begin "
                "the answer with a word."
            )

    def _scores(self, habits: _Habits, prompt: list[int], answer: list[int]) -> list[float]:
        # To some servers, no new token means no limit.
        echo = self._send(habits, prompt + answer, 1, echo=True, logprobs=1)
        end = self._end_of_answer(echo, answer)
        sent = list(map(self._spell, prompt + answer))
        if self._letters(echo.tokens[:end]) != self._letters(sent):
            raise ValueError(
                f"The server read another prompt than was sent: {echo.n_read} tokens for "
                f"{len(sent)}. If it cuts long prompts, raise its context. {_OTHER_TOKENIZER}"
            )
        scores = [score for score in echo.scores[end - len(answer) : end] if score is not None]
        if len(scores) < len(answer):
            raise ValueError(f"The server leaves a token of the answer unscored. {WHICH_SERVERS}")
        return scores

    def _end_of_answer(self, echo: Completion, answer: list[int]) -> int:
        """Counted from the end, since a server may leave out marks, and so even the new token."""
        first = len(echo.tokens) - echo.n_written
        if first <= 0:
            raise ValueError(
                f"The server ignores echo, and scores only what it writes. {WHICH_SERVERS}"
            )
        for end in range(max(first, len(answer)), len(echo.tokens) + 1):
            if all(map(self._is_spelled, answer, echo.tokens[end - len(answer) : end])):
                return end
        raise ValueError(
            f"The server has the tokens {self._server.quoted(echo.tokens[:first][-5:])} where the "
            f"tokenizer has {list(map(self._spell, answer[-5:]))}. {_OTHER_TOKENIZER}"
        )

    def _is_spelled(self, token: int, as_served: str) -> bool:
        """Servers differ in how they show blanks, marks and parts of characters."""
        own = self._spell(token)
        spellings = (own.strip(), self.tokenizer.convert_ids_to_tokens(token))
        return as_served.strip() in spellings or token in self._marks or "\ufffd" in own

    def _letters(self, tokens: list[str]) -> str:
        marks = set(self._marks.values())
        text = "".join(token for token in tokens if token.strip() not in marks)
        return re.sub(r"[^a-zA-Z0-9]", "", text)

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
