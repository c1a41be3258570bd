"""A Hugging Face language model in this process."""

# A cached property may stand in for an attribute.
# mypy: disable-error-code="override"

import re
import reprlib
from functools import cached_property, partial
from typing import Any

import torch

from .._base import public_name
from ..game import AnswerScorer, Precision, Scorer, probe_language_model
from ._classifier import max_tokens
from ._language_model import LanguageModel, Written

# The settings of a `generation_config` that make greedy decoding pass over the likeliest token.
_STEERING = re.compile(
    r"repetition|ngram_size|^min_(length|new)|bad_words|suppress|bias|decay|guid"
)


class LocalModel(LanguageModel):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not (hasattr(model, "can_generate") and model.can_generate()):
            raise TypeError(
                f"model is a {type(model).__name__}, which generates no text. Load it with "
                "AutoModelForCausalLM or AutoModelForSeq2SeqLM, wrap a server's client in "
                "ServedModel, or pass a function to explain_parts."
            )
        self._model, self.tokenizer = model, tokenizer
        self.name = public_name(getattr(model, "name_or_path", "")) or None
        self.is_encoder_decoder = model.config.is_encoder_decoder

    @cached_property
    def limit(self) -> int:
        return max_tokens(self._model, self.tokenizer)

    @cached_property
    def half_precision(self) -> bool:
        # A constant that stays in 16 bits, such as a rotary frequency, adds no noise.
        return self._precision.is_half and not self._precision.widens

    @cached_property
    def _precision(self) -> Precision:
        return probe_language_model(self._model, self.tokenizer.vocab_size)

    def check(self, prompt: list[int]) -> Precision:
        return self._precision

    def write(self, prompt: list[int], opening: list[int], max_new_tokens: int) -> Written:
        self.check(prompt)
        config = self._model.generation_config
        opening, ids = self._generate(prompt, opening, max_new_tokens)
        is_cut = not ids or ids[-1] not in _end_tokens(config)
        settings = sorted(config.to_diff_dict().items())
        steps = [f"{k}={reprlib.repr(v)}" for k, v in settings if v and _STEERING.search(k)]
        return Written(opening, ids if is_cut else ids[:-1], is_cut, ["greedy", *steps])

    def scorer(
        self,
        opening: list[int],
        answer: list[int],
        bare: list[int],
        full: list[int],
        prompts_per_call: int | None = None,
    ) -> Scorer:
        batch_tokens = prompts_per_call and prompts_per_call * (len(full) + len(answer))
        scorer = AnswerScorer(self._model, opening, answer, bare, full, batch_tokens)
        return partial(self._precision.run, scorer)

    def fixed_opening(self, prompt: list[int]) -> list[int]:
        return self._generate(prompt, [], 1, min_length=0)[0]

    def _generate(
        self, prompt: list[int], opening: list[int], max_new_tokens: int, **options: Any
    ) -> tuple[list[int], list[int]]:
        """Greedy decoding: the opening, with what `generate` adds to it, and the ids after it."""
        model, tokenizer, config = self._model, self.tokenizer, self._model.generation_config
        inputs = torch.tensor([prompt + opening], device=model.device)
        start = 0 if self.is_encoder_decoder else inputs.shape[1]
        known = (config.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id)
        options |= (language := _target_language(tokenizer, config))
        ids = model.generate(
            input_ids=inputs,
            attention_mask=torch.ones_like(inputs),
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            max_new_tokens=min(max_new_tokens, self.limit - start),
            max_length=None,
            forced_eos_token_id=None,  # It would make an answer that is cut off look finished.
            pad_token_id=next((token for token in known if token is not None), None),
            return_dict_in_generate=False,
            **options,
        )[0, start:].tolist()
        if not self.is_encoder_decoder:
            return opening, ids
        # After the start token may come a mark of the beginning, or of the language.
        others = {*known, tokenizer.unk_token_id, *_end_tokens(config)}
        marks = set(tokenizer.all_special_ids) - others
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
