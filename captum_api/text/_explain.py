"""One call from a text to its explanation."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, overload

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..attr import AggregatedPositiveInteractions, InteractionShapleySampling
from ..explanation import Explanation
from ._classifier import (
    TextClassifier,
    absent_token,
    check_classifier,
    class_index,
    class_probability,
    max_tokens,
)
from ._defaults import default_options, shapley_walks
from ._features import UNITS, EncodedText, encode

_METHODS = {"api": AggregatedPositiveInteractions, "shapley": InteractionShapleySampling}
_SET_BY_THE_TEXT = ("feature_mask", "feature_names", "background", "additional_forward_args")
_FOR_COARSE_WALKS_ONLY = ("estimator", "stride", "n_samples", "tolerance")


@overload
def explain_text(model: Any, tokenizer: Any, text: str, **options: Any) -> Explanation: ...
@overload
def explain_text(
    model: Any, tokenizer: Any, text: list[str], **options: Any
) -> list[Explanation]: ...
def explain_text(
    model: Any,
    tokenizer: Any,
    text: str | Iterable[str],
    *,
    text_pair: str | Iterable[str] | None = None,
    target: int | str | None = None,
    against: int | str | None = None,
    unit: str = "word",
    rule: str = "api",
    baselines: str | int | Tensor | None = None,
    truncate: bool = False,
    **options: Any,
) -> Explanation | list[Explanation]:
    r"""Explain a Hugging Face sequence classifier's logit by the words of a text.

    The value :math:`v(S)` of a set of words is the logit when every token of the other words is
    replaced by the baseline. Special tokens, positions and the attention mask never change.

    Up to 24 features, the estimator is ``exact`` or ``difference``. Beyond that, API comes from
    coarse ``gradient`` walks on the input embeddings, and ``shapley`` from walks of its own.
    Longer texts get fewer walks, unless ``n_samples`` or ``tolerance`` is given.

    Args:
        model: A model as ``AutoModelForSequenceClassification`` loads it, on any one device.
        tokenizer: Its tokenizer.
        text: A text, or a list of texts. All are checked before the first is explained.
        text_pair: The second text of a pair; for a list of texts, a list of the same length.
        target: The class to explain, by index or label. By default, the predicted class.
        against: Another class. Then logit(target) − logit(against) is explained.
        unit: What a feature is: ``"word"``, ``"token"`` or ``"sentence"``.
        rule: ``"api"`` or ``"shapley"``.
        baselines: What stands in for an absent token: a token such as ``"[UNK]"``, its id, or an
            embedding of shape (D,). By default the mask token, or else the padding token, or
            else the unknown token.
        truncate: Explain the part that fits of a text that is too long for the model.
        **options: Passed to :meth:`~captum_api.AggregatedPositiveInteractions.explain`.

    Returns:
        An explanation whose ``feature_names`` are the words as typed, or a list for a list.

    Raises:
        ValueError: If a text is empty, or too long and ``truncate`` is false.
    """
    check_classifier(model, tokenizer)
    _check_choices(unit, rule, options)
    classes = class_index(model, target, "target"), class_index(model, against, "against")
    absent = absent_token(model, tokenizer, baselines)
    limit = max_tokens(model, tokenizer)

    if isinstance(text, str):
        texts = [text] if text_pair is None else [text, text_pair]
        encoded = encode(tokenizer, texts, unit, limit, truncate)  # type: ignore[arg-type]
        return _explain_one(model, encoded, *classes, absent, rule, options)

    batch = []
    for position, pair in enumerate(_pairs(text, text_pair)):
        try:
            batch.append(encode(tokenizer, pair, unit, limit, truncate))
        except (TypeError, ValueError) as error:
            raise type(error)(f"text[{position}]: {error}") from None
    bar = tqdm(batch, desc="Texts", unit="text", disable=not options.pop("show_progress", False))
    return [_explain_one(model, encoded, *classes, absent, rule, options) for encoded in bar]


def _check_choices(unit: str, rule: str, options: dict[str, Any]) -> None:
    if unit not in UNITS:
        raise ValueError(f"unit={unit!r} is unknown. Pass 'word', 'token' or 'sentence'.")
    if rule not in _METHODS:
        raise ValueError(f"rule={rule!r} is unknown. Pass 'api' or 'shapley'.")
    for name in _SET_BY_THE_TEXT:
        if name in options:
            raise TypeError(
                f"explain_text takes no {name}. Choose the features with unit=, and what replaces "
                "them with baselines=."
            )


def _pairs(texts: object, seconds: object) -> list[list[str]]:
    if not isinstance(texts, Iterable) or isinstance(texts, bytes | dict | Tensor):
        raise TypeError(f"text is a {type(texts).__name__}. Pass a str, or a list of them.")
    firsts = list(texts)
    if seconds is None:
        return [[text] for text in firsts]
    if isinstance(seconds, Iterable) and not isinstance(seconds, str):
        seconds = list(seconds)
        if len(seconds) == len(firsts):
            return [list(pair) for pair in zip(firsts, seconds, strict=True)]
    raise ValueError(f"text holds {len(firsts)} texts. Pass a list of as many as text_pair.")


def _explain_one(
    model: Any,
    encoded: EncodedText,
    target: int | None,
    against: int | None,
    absent: int | Tensor,
    rule: str,
    options: dict[str, Any],
) -> Explanation:
    classifier = TextClassifier(model, encoded)
    labels = model.config.id2label
    target = int(classifier.logits.argmax()) if target is None else target
    if target == against:
        raise ValueError(
            f"against is {labels[target]!r}, which is also the class to explain. "
            "Pass another class as target or as against."
        )
    mask = encoded.feature_mask.to(classifier.ids.device)

    def play(rule: str, options: dict[str, Any]) -> Explanation:
        logits, inputs, baselines = classifier.game(absent, options["estimator"] == "gradient")
        return _METHODS[rule](_Score(model, logits, target, against)).explain(
            inputs,
            baselines=baselines,
            feature_mask=mask if inputs.ndim == 2 else mask[..., None],
            feature_names=encoded.names,
            **options,
        )

    size = len(encoded.spans), encoded.n_tokens
    options = default_options(*size, rule, options)
    explanation = play(rule, options)
    if explanation.shapley is None:
        shared = {name: options[name] for name in options if name not in _FOR_COARSE_WALKS_ONLY}
        own = play("shapley", {**shared, "estimator": "auto", "n_samples": shapley_walks(*size)})
        total = explanation.n_evaluations + own.n_evaluations
        explanation = replace(explanation, shapley=own.values, n_evaluations=total)

    return replace(
        explanation,
        target=target,
        target_name=labels[target] + ("" if against is None else f" against {labels[against]}"),
        probability=class_probability(model, classifier.logits, target),
        feature_mask=(mask,),
        input_shapes=(tuple(mask.shape),),
        texts=encoded.texts,
        spans=torch.tensor(encoded.spans),
    )


class _Score(nn.Module):
    """The explained number. As a module, it lets `explain` see the model's mode and precision."""

    def __init__(
        self, model: nn.Module, logits: Callable[[Tensor], Tensor], target: int, against: int | None
    ) -> None:
        super().__init__()
        self.model, self.logits, self.target, self.against = model, logits, target, against

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.logits(tokens)
        return logits[:, self.target] - (0 if self.against is None else logits[:, self.against])
