"""What an explanation of an answer asks of a language model, wherever that runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ..game import Scorer


class OtherTokens(ValueError):
    """The model cannot be made to read an answer in these tokens."""


@dataclass(frozen=True)
class Written:
    """What a model wrote after a prompt.

    Attributes:
        opening: The ids that it read first, with any that it always begins with.
        ids: Those after the opening, without the end token.
        is_cut: Whether it had not finished.
        decoding: How it chose them, in a few phrases.
    """

    opening: list[int]
    ids: list[int]
    is_cut: bool
    decoding: list[str]


class LanguageModel(ABC):
    """A model with its tokenizer. It checks itself before it first writes or scores.

    Attributes:
        name: What a result calls it, which tells nothing of where it lies.
        limit: The most tokens that it reads.
        half_precision: Whether its scores carry a rounding that is too coarse for API.
    """

    tokenizer: Any
    name: str | None
    limit: int
    is_encoder_decoder = False
    half_precision = False

    @abstractmethod
    def check(self, prompt: list[int]) -> object:
        """Refuses a model whose scores would be wrong for prompts that begin like this one."""

    @abstractmethod
    def write(self, prompt: list[int], opening: list[int], max_new_tokens: int) -> Written:
        """Its likeliest tokens after the prompt and the opening."""

    @abstractmethod
    def scorer(
        self,
        opening: list[int],
        answer: list[int],
        bare: list[int],
        full: list[int],
        prompts_per_call: int | None = None,
    ) -> Scorer:
        """Scores `answer`, after `opening`. It evaluates the bare and the full prompt only once."""

    def fixed_opening(self, prompt: list[int]) -> list[int]:
        """The ids with which an encoder-decoder begins every answer."""
        return []


def continuation(tokenizer: Any, blank: str, text: str) -> tuple[list[int], Any]:
    """The ids of a text that follows another. Alone, SentencePiece would give it a blank."""
    context, _ = encode(tokenizer, "", "\n")
    ids, offsets = encode(tokenizer, "\n" + blank, text)
    if ids[: len(context)] != context:
        return encode(tokenizer, blank, text)
    return ids[len(context) :], offsets and offsets[len(context) :]


def encode(tokenizer: Any, before: str, text: str, role: str = "text") -> tuple[list[int], Any]:
    """The ids of both texts as one, and their places in the second."""
    options = {"return_offsets_mapping": True} if getattr(tokenizer, "is_fast", False) else {}
    found = tokenizer(**{role: before + text}, add_special_tokens=False, verbose=False, **options)
    offsets = found.get("offset_mapping")
    # A blank that is a token of its own counts to the first character.
    shift = len(before)
    return found["input_ids"], offsets and [(a - shift, max(b - shift, 1)) for a, b in offsets]
