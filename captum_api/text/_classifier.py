"""A Hugging Face sequence classifier as a function of token ids, or of their embeddings."""

from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._base import agree
from ..game import Precision
from ._units import EncodedText


def check_classifier(model: Any, tokenizer: Any) -> None:
    if not hasattr(model, "config") or not hasattr(model, "get_input_embeddings"):
        raise TypeError(
            f"model is a {type(model).__name__}. Pass a Hugging Face model that was trained to "
            "classify texts, such as a text-classification pipeline's `model`."
        )
    if not getattr(tokenizer, "is_fast", False):
        raise TypeError(
            f"{type(tokenizer).__name__} gives no character offsets. Pass a tokenizer backed by "
            "the tokenizers library or, if the model has none, a function to explain_parts."
        )


def max_tokens(model: Any, tokenizer: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None)
    if positions is None or positions < 0:
        return tokenizer.model_max_length
    # RoBERTa numbers its positions from just after the padding id.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    return min(positions, tokenizer.model_max_length)


def padding_id(model: Any) -> int | None:
    return getattr(model.config.get_text_config(), "pad_token_id", None)


def absent_token(model: Any, tokenizer: Any, baselines: object) -> int | Tensor:
    """What stands in for each token of an absent feature: a token id, or an embedding."""
    table = model.get_input_embeddings().weight
    n_rows, width = (table() if callable(table) else table).shape  # A method, in an int8 table.
    if baselines is None:
        for token in (tokenizer.mask_token_id, tokenizer.pad_token_id, tokenizer.unk_token_id):
            # A token may have been added to the tokenizer and not to the model.
            if token is not None and token < n_rows:
                return token
        raise ValueError(
            "The tokenizer has no mask, padding or unknown token to stand in for an absent word. "
            "Choose a token with baselines= (--baseline)."
        )
    if isinstance(baselines, Tensor) and baselines.is_floating_point():
        if baselines.shape == (width,):
            return baselines.detach()
    else:
        token = _token_id(tokenizer, baselines) if isinstance(baselines, str) else baselines
        if isinstance(token, Integral) and 0 <= int(token) < n_rows:
            return int(token)
    received = f"of shape {tuple(baselines.shape)}" if isinstance(baselines, Tensor) else baselines
    raise ValueError(
        f"The baseline {received!r} is not one token. Pass a token of the vocabulary, its id "
        f"(below {n_rows}), or an embedding such as torch.zeros({width})."
    )


def _token_id(tokenizer: Any, token: str) -> int | None:
    # The tokenizer's own look-up turns a misspelt token into the unknown token.
    return tokenizer.backend_tokenizer.token_to_id(token)


class TextClassifier:
    """The model with everything about one text fixed, except its tokens."""

    def __init__(self, model: Any, encoded: EncodedText) -> None:
        self.model = model
        self.embed = model.get_input_embeddings()
        with torch.inference_mode(False):  # the backward pass keeps these tensors
            self.others = {
                k: v.to(model.device, copy=True) for k, v in encoded.model_inputs.items()
            }
        self.ids = self.others.pop("input_ids")
        self._precision = Precision()
        self._checked = torch.no_grad()(self._precision.run)
        logits = getattr(self._checked(self._run, "input_ids", self.ids), "logits", None)
        if logits is None or logits.ndim != 2:
            raise TypeError(
                f"{type(model).__name__} does not give one logit a class for a text. Pass a model "
                "that was trained to classify texts: a head added to these weights would be "
                "random. For a language model, use explain_answer or LLMAttribution."
            )
        self.logits = logits[0].float()
        # A decoder answers at the last token that is no padding, which embeddings do not show.
        ids, padding = self.ids[0].tolist(), padding_id(model)
        self._unpadded_length = max(i for i, token in enumerate(ids, 1) if token != padding)

    def game(
        self, absent: int | Tensor, differentiable: bool
    ) -> tuple[Callable[[Tensor], Tensor], Tensor, Tensor | int]:
        """The forward function, the inputs and the baseline; the same game in each case."""
        is_vector = isinstance(absent, Tensor)
        # On seeing the padding id, RoBERTa would renumber the positions, and a decoder would read
        # its answer from an earlier token. An absent word must do neither.
        is_padding = not is_vector and absent == padding_id(self.model)
        hides_padding = is_padding and not self.model.config.is_encoder_decoder
        if not (differentiable or is_vector or hides_padding):
            return (lambda ids: self._run("input_ids", ids).logits), self.ids, absent
        if not self.takes_embeddings:
            raise ValueError(
                f"{type(self.model).__name__} does not give the same logits from this text's "
                "embeddings as from its ids, which gradients need, and so does a baseline that is "
                "an embedding or the padding token. Pass estimator='difference' with no stride, "
                "and another token as baselines= (--baseline)."
            )
        with torch.no_grad():
            embeddings = self.embed(self.ids)
            if not isinstance(absent, Tensor):
                absent = self.embed(self.ids.new_tensor([[absent]]))[0, 0]
        vector = absent.to(embeddings)
        if differentiable:
            return self._from_embeddings, embeddings, vector.expand_as(embeddings)

        def from_presence(present: Tensor) -> Tensor:
            return self._from_embeddings(torch.where(present[..., None], embeddings, vector))

        return from_presence, torch.ones_like(self.ids, dtype=torch.bool), 0

    def _run(self, name: str, tokens: Tensor) -> Any:
        rows, length = tokens.shape[:2]
        others = {key: value[:, :length].expand(rows, -1) for key, value in self.others.items()}
        return self.model(**{name: tokens}, **others, return_dict=True)

    def _from_embeddings(self, embeddings: Tensor) -> Tensor:
        return self._run("inputs_embeds", embeddings[:, : self._unpadded_length]).logits

    @cached_property
    def takes_embeddings(self) -> bool:
        """Whether the model gives its own logits when it is handed embeddings."""

        def is_same(logits: Tensor) -> bool:
            seen = torch.cat([self.logits, 0 * self.logits])
            return agree(logits[0].float(), self.logits, seen, self._precision.is_half)

        try:
            if is_same(self._checked(lambda: self._from_embeddings(self.embed(self.ids)))):
                return True
        except (NotImplementedError, TypeError, ValueError):
            return False
        # Any two calls of a random model differ, which the plan deals with.
        return not is_same(self._checked(self._run, "input_ids", self.ids).logits)
