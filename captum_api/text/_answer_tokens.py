"""The tokens of an answer: those that the model wrote, or would write for a given text."""

import math
import re
import reprlib
import warnings
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ..game import shared_length
from ._language_model import OtherTokens, continuation, encode
from ._prompts import Prompts

_THOUGHT = r"(?:[\w:]*think(?:ing)?|thought)[>\]]"
_OPEN_THOUGHT = re.compile(rf"([<\[])({_THOUGHT})\s*\Z", re.IGNORECASE)
_STARTS_THOUGHT = re.compile(rf"\s*[<\[]{_THOUGHT}", re.IGNORECASE)
_ENDS_THOUGHT = re.compile(rf"[<\[]/{_THOUGHT}\s*", re.IGNORECASE)


@dataclass(frozen=True)
class AnswerTokens:
    """An answer's text, and the ids that are scored.

    Attributes:
        offsets: Where each id starts and ends in the text; None if the tokenizer cannot tell.
        opening: The ids that the model reads first, and that are not scored: a decoder's start
            token, a language's token, a thought.
        decoding: How the model chose the tokens; None for a given answer.
        warnings: What was warned of while it wrote them.
    """

    text: str
    ids: list[int]
    offsets: list[tuple[int, int]] | None
    opening: list[int]
    decoding: str | None = None
    warnings: list[str] | None = None


def given_answer(prompts: Prompts, text: str) -> AnswerTokens:
    """Where the prompt ends in no blank, the model says whether it would put one first."""
    model, tokenizer = prompts.model, prompts.tokenizer
    if model.is_encoder_decoder:
        # A tokenizer of many languages has one vocabulary, and may not know the target's language.
        role = "text" if hasattr(tokenizer, "tgt_lang") else "text_target"
        opening = model.fixed_opening(prompts.bare)
        readings = [encode(tokenizer, "", text, role)]
    else:
        opening = _empty_thought(prompts)
        seam = tokenizer.decode((prompts.bare + opening)[-8:])[-1:] + text[0]
        blanks = [""] if re.search(r"\s", seam) else [" ", ""]
        readings = [continuation(tokenizer, blank, text) for blank in blanks]
    if not all(ids for ids, _ in readings):
        raise ValueError(f"The tokenizer finds no token in the answer {reprlib.repr(text)}.")
    prompts.check_room(len(prompts.full), len(opening) + len(readings[-1][0]))

    def likelihood(reading: tuple[list[int], Any]) -> float:
        scorer = model.scorer(opening, reading[0], prompts.bare, prompts.full)
        with suppress(OtherTokens):
            return float(scorer([prompts.bare], lambda count: None).sum())
        return -math.inf

    chosen = max(readings, key=likelihood) if readings[0] != readings[-1] else readings[0]
    return AnswerTokens(text, *chosen, opening)


def own_answer(prompts: Prompts, max_new_tokens: int) -> AnswerTokens:
    """The ids that the model writes, after any thought and without the end token."""
    tokenizer, thinks = prompts.tokenizer, prompts.template_options["enable_thinking"]
    opening = [] if thinks else _empty_thought(prompts)
    prompts.check_room(len(prompts.full), len(opening) + 1)
    written = prompts.model.write(prompts.full, opening, max_new_tokens)
    opening, ids, is_cut = written.opening, written.ids, written.is_cut
    n_thought = _thought_length(tokenizer, ids, bool(thinks and _open_thought(prompts)))
    opening, ids = opening + ids[:n_thought], ids[n_thought:]
    text, offsets = _decode(tokenizer, ids)
    if not text.strip():
        raise ValueError(
            f"The model wrote no answer in {n_thought + len(ids)} token(s). Pass an answer or "
            "another prompt" + (", or raise max_new_tokens (--max-new-tokens)." if is_cut else ".")
        )
    steps = written.decoding + [f"after a thought of {n_thought} tokens"] * bool(n_thought)
    warned = []
    if is_cut:
        steps.append(f"cut off after {len(ids)} tokens")
        warned.append(
            f"The model had not finished its answer after {len(ids)} tokens, so only these are "
            "explained. Raise max_new_tokens (--max-new-tokens), if its context has room."
        )
        warnings.warn(warned[0], stacklevel=3)
    return AnswerTokens(text, ids, offsets, opening, ", ".join(steps), warned)


def _open_thought(prompts: Prompts) -> re.Match[str] | None:
    if prompts.model.is_encoder_decoder:
        return None
    return _OPEN_THOUGHT.search(prompts.tokenizer.decode(prompts.bare[-16:]))


def _empty_thought(prompts: Prompts) -> list[int]:
    """The ids that take a model from the end of its prompt to its answer, without a thought."""
    if prompts.model.is_encoder_decoder:
        return []
    text = prompts.markup_before_an_answer()
    if not text and (tag := _open_thought(prompts)):
        text = f"\n{tag[1]}/{tag[2]}\n\n"
    return continuation(prompts.tokenizer, "", text)[0] if text else []


def _thought_length(tokenizer: Any, ids: list[int], is_open: bool) -> int:
    """How many of the first ids are a thought, with the blanks after it."""
    text = tokenizer.decode(ids)
    if not (end := _ENDS_THOUGHT.search(text)):
        return len(ids) if is_open or _STARTS_THOUGHT.match(text) else 0
    return bisect_right(
        range(len(ids)), end.end(), key=lambda k: len(tokenizer.decode(ids[: k + 1]))
    )


def _decode(tokenizer: Any, ids: list[int]) -> tuple[str, list[tuple[int, int]]]:
    """The text, and each token's place in it. Tokens that share a character all cover it."""
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    beginnings = [tokenizer.decode(ids[:k], **options) for k in range(len(ids) + 1)]
    text = beginnings[-1]
    whole = list(accumulate((shared_length(b, text) for b in beginnings), max))
    ends = [n + (not text.startswith(b)) for n, b in zip(whole, beginnings, strict=True)]
    return text, list(zip(whole[:-1], ends[1:], strict=True))
