"""The tokens of an answer: those that the model wrote, or would write for a given text."""

import re
import reprlib
import warnings
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from ..game import AnswerScorer, shared_length
from ._prompts import Prompts

_THOUGHT = r"(?:[\w:]*think(?:ing)?|thought)[>\]]"
_OPEN_THOUGHT = re.compile(rf"([<\[])({_THOUGHT})\s*\Z", re.IGNORECASE)
_STARTS_THOUGHT = re.compile(rf"\s*[<\[]{_THOUGHT}", re.IGNORECASE)
_ENDS_THOUGHT = re.compile(rf"[<\[]/{_THOUGHT}\s*", re.IGNORECASE)
# The settings of a `generation_config` that make greedy decoding pass over the likeliest token.
_STEERING = re.compile(
    r"repetition|ngram_size|^min_(length|new)|bad_words|suppress|bias|decay|guid"
)


@dataclass(frozen=True)
class AnswerTokens:
    """An answer's text, and the ids that are scored.

    Attributes:
        offsets: Where each id starts and ends in the text; None if the tokenizer cannot tell.
        opening: The ids that the model reads first, and that are not scored: a decoder's start
            token, a language's token, a thought.
        decoding: How the model chose the tokens; None for a given answer.
    """

    text: str
    ids: list[int]
    offsets: list[tuple[int, int]] | None
    opening: list[int]
    decoding: str | None = None


def given_answer(prompts: Prompts, text: str) -> AnswerTokens:
    """Where the prompt ends in no blank, the model says whether it would put one first."""
    model, tokenizer = prompts.model, prompts.tokenizer
    if model.config.is_encoder_decoder:
        # A tokenizer of many languages has one vocabulary, and may not know the target's language.
        role = "text" if hasattr(tokenizer, "tgt_lang") else "text_target"
        opening, _ = _generate(prompts, prompts.bare, [], 1, min_length=0)
        readings = [_encode(tokenizer, "", text, role)]
    else:
        opening = _empty_thought(prompts)
        seam = tokenizer.decode((prompts.bare + opening)[-8:])[-1:] + text[0]
        blanks = [""] if re.search(r"\s", seam) else [" ", ""]
        readings = [_continuation(tokenizer, blank, text) for blank in blanks]
    if not all(ids for ids, _ in readings):
        raise ValueError(f"The tokenizer finds no token in the answer {reprlib.repr(text)}.")
    prompts.check_room(len(prompts.full), len(opening) + len(readings[-1][0]))

    def likelihood(reading: tuple[list[int], Any]) -> float:
        scorer = AnswerScorer(model, opening, reading[0], prompts.bare, prompts.full)
        return float(scorer([prompts.bare]).sum())

    chosen = max(readings, key=likelihood) if readings[0] != readings[-1] else readings[0]
    return AnswerTokens(text, *chosen, opening)


def own_answer(prompts: Prompts, max_new_tokens: int) -> AnswerTokens:
    """The ids that `generate` gives, after any thought and without the end token."""
    tokenizer, config = prompts.tokenizer, prompts.model.generation_config
    thinks = prompts.template_options["enable_thinking"]
    opening = [] if thinks else _empty_thought(prompts)
    opening, ids = _generate(prompts, prompts.full, opening, max_new_tokens)
    is_cut = not ids or ids[-1] not in _end_tokens(config)
    ids = ids if is_cut else ids[:-1]
    n_thought = _thought_length(tokenizer, ids, bool(thinks and _open_thought(prompts)))
    opening, ids = opening + ids[:n_thought], ids[n_thought:]
    text, offsets = _decode(tokenizer, ids)
    if not text.strip():
        raise ValueError(
            f"The model wrote no answer in {n_thought + len(ids)} token(s). Pass an answer or "
            "another prompt" + (", or raise max_new_tokens (--max-new-tokens)." if is_cut else ".")
        )
    settings = sorted(config.to_diff_dict().items())
    steps = [f"{k}={reprlib.repr(v)}" for k, v in settings if v and _STEERING.search(k)]
    steps += [f"after a thought of {n_thought} tokens"] * bool(n_thought)
    if is_cut:
        steps.append(f"cut off after {len(ids)} tokens")
        warnings.warn(
            f"The model had not finished its answer after {len(ids)} tokens, so only these are "
            "explained. Raise max_new_tokens (--max-new-tokens), if its context has room.",
            stacklevel=3,
        )
    return AnswerTokens(text, ids, offsets, opening, ", ".join(["greedy", *steps]))


def _generate(
    prompts: Prompts, prompt: list[int], opening: list[int], max_new_tokens: int, **options: Any
) -> tuple[list[int], list[int]]:
    """Greedy decoding: the opening, with what `generate` adds to it, and the ids after it."""
    model, tokenizer, config = prompts.model, prompts.tokenizer, prompts.model.generation_config
    prompts.check_room(len(prompt), len(opening) + 1)
    inputs = torch.tensor([prompt + opening], device=model.device)
    start = 0 if model.config.is_encoder_decoder else inputs.shape[1]
    known = (config.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id)
    options |= (language := _target_language(tokenizer, config))
    ids = model.generate(
        input_ids=inputs,
        attention_mask=torch.ones_like(inputs),
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        max_new_tokens=min(max_new_tokens, prompts.limit - start),
        max_length=None,
        forced_eos_token_id=None,  # It would make an answer that is cut off look finished.
        pad_token_id=next((token for token in known if token is not None), None),
        return_dict_in_generate=False,
        **options,
    )[0, start:].tolist()
    if not model.config.is_encoder_decoder:
        return opening, ids
    # After the start token may come a mark of the beginning, or of the language.
    marks = set(tokenizer.all_special_ids) - {*known, tokenizer.unk_token_id, *_end_tokens(config)}
    n_opening = 1 + (ids[1] in {*marks, config.forced_bos_token_id, *language.values()})
    return ids[:n_opening], ids[n_opening:]


def _end_tokens(config: Any) -> list[int | None]:
    return config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]


def _target_language(tokenizer: Any, config: Any) -> dict[str, int]:
    """The tokenizer's target language as an option of `generate`, unless the model has one."""
    if not getattr(tokenizer, "tgt_lang", None):
        return {}
    first, *_, last = tokenizer(text_target="a")["input_ids"]
    # NLLB writes it after the start token. In mBART it is the start token, and ends the labels.
    is_first = last == tokenizer.eos_token_id
    name, token = ("forced_bos_token_id", first) if is_first else ("decoder_start_token_id", last)
    return {name: token} if getattr(config, name, None) is None else {}


def _open_thought(prompts: Prompts) -> re.Match[str] | None:
    if prompts.model.config.is_encoder_decoder:
        return None
    return _OPEN_THOUGHT.search(prompts.tokenizer.decode(prompts.bare[-16:]))


def _empty_thought(prompts: Prompts) -> list[int]:
    """The ids that take a model from the end of its prompt to its answer, without a thought."""
    if prompts.model.config.is_encoder_decoder:
        return []
    text = prompts.markup_before_an_answer()
    if not text and (tag := _open_thought(prompts)):
        text = f"\n{tag[1]}/{tag[2]}\n\n"
    return _continuation(prompts.tokenizer, "", text)[0] if text else []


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


def _continuation(tokenizer: Any, blank: str, text: str) -> tuple[list[int], Any]:
    """The ids of a text that follows another. Alone, SentencePiece would give it a blank."""
    context, _ = _encode(tokenizer, "", "\n")
    ids, offsets = _encode(tokenizer, "\n" + blank, text)
    if ids[: len(context)] != context:
        return _encode(tokenizer, blank, text)
    return ids[len(context) :], offsets and offsets[len(context) :]


def _encode(tokenizer: Any, before: str, text: str, role: str = "text") -> tuple[list[int], Any]:
    """The ids of both texts as one, and their places in the second."""
    options = {"return_offsets_mapping": True} if getattr(tokenizer, "is_fast", False) else {}
    found = tokenizer(**{role: before + text}, add_special_tokens=False, verbose=False, **options)
    offsets = found.get("offset_mapping")
    # A blank that is a token of its own counts to the first character.
    shift = len(before)
    return found["input_ids"], offsets and [(a - shift, max(b - shift, 1)) for a, b in offsets]
