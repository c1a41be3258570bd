"""One call from a text to its explanation."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, overload

import torch
from torch import Tensor
from tqdm import tqdm

from .._base import check_choice
from .._task import OUTPUTS, Question, Scores, ask, find_class, name_classes, task_settings
from ..estimators import Preferences, Ranks, Settings, estimate
from ..explanation import Explanation
from ..explanation.subjects import Text
from ..game import ModelGame
from ._classifier import TextClassifier, absent_token, check_classifier, max_tokens
from ._units import UNITS, EncodedText, encode

TOKEN_BUDGET = 36_000  # tokens that the walks of one map may pass through the model
_SET_BY_THE_TEXT = ("feature_mask", "feature_names", "background", "additional_forward_args")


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
    outputs: str = "auto",
    **options: Any,
) -> Explanation | list[Explanation]:
    r"""Explain a Hugging Face sequence classifier's logit by the words of a text.

    The value :math:`v(S)` of a set of words is the logit when every token of the other words is
    replaced by the baseline. Special tokens, positions and the attention mask never change.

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
        outputs: ``"scores"`` if the model's outputs have no probability, or ``"logits"``. By
            default its configuration says which, and a lone output is a score.
        **options: Passed to :meth:`~captum_api.AggregatedPositiveInteractions.explain`, such as
            ``backups``. ``direction`` is ``"auto"`` by default.

    Returns:
        An explanation whose ``feature_names`` are the words as typed, or a list for a list.

    Raises:
        ValueError: If a text is empty, or too long and ``truncate`` is false; or if API is asked
            of a model that is random, as with dropout.
    """
    ranks = Ranks(options.get("process_group"))
    with ranks.preparing():
        check_classifier(model, tokenizer)
        check_choice("unit", unit, UNITS)
        check_choice("outputs", outputs, OUTPUTS)
        for name in set(options).intersection(_SET_BY_THE_TEXT):
            raise TypeError(
                f"explain_text takes no {name}. Choose the features with unit=, and what replaces "
                "them with baselines=."
            )
        settings = task_settings(options, rule, Preferences(), own=["perturbations_per_eval"])
        names = name_classes(model, None, model.config.num_labels)
        for role, wanted in (("target", target), ("against", against)):
            if wanted is not None:
                find_class(wanted, names, role)
        absent, limit = absent_token(model, tokenizer, baselines), max_tokens(model, tokenizer)

    def explain(encoded: EncodedText) -> Explanation:
        with ranks.preparing():
            classifier = TextClassifier(model, encoded)
            question = ask(model, classifier.logits, outputs, None, target, against)
        own = _priced(settings, encoded, options.get("shapley_samples"))
        per_eval = options.get("perturbations_per_eval")
        return _explain_one(classifier, encoded, question, absent, own, per_eval)

    is_single = isinstance(text, str)
    batch = []
    for position, pair in enumerate(_pairs(text, text_pair)):
        try:
            with ranks.preparing():
                batch.append(encode(tokenizer, pair, unit, limit, truncate))
        except (TypeError, ValueError) as error:
            raise type(error)(error if is_single else f"text[{position}]: {error}") from None
    if is_single:
        return explain(batch[0])
    bar = tqdm(batch, desc="Texts", unit="text", disable=not settings.progress)
    settings = replace(settings, progress=None)
    return [explain(encoded) for encoded in bar]


def _pairs(texts: object, seconds: object) -> list[list[Any]]:
    if isinstance(texts, str):
        return [[texts] if seconds is None else [texts, seconds]]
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
    classifier: TextClassifier,
    encoded: EncodedText,
    question: Question,
    absent: int | Tensor,
    settings: Settings,
    perturbations_per_eval: int | None,
) -> Explanation:
    mask = encoded.feature_mask.to(classifier.ids.device)
    with Ranks(settings.process_group).preparing():
        logits, inputs, baselines = classifier.game(absent, settings.asks_for_slopes)
        game = ModelGame(
            Scores(classifier.model, question, logits),
            inputs,
            baselines,
            question.target,
            feature_mask=mask if inputs.ndim == 2 else mask[..., None],
            perturbations_per_eval=perturbations_per_eval,
        )
    explanation = estimate(game, settings, encoded.names)
    output, start = float(explanation.output), float(explanation.baseline_output)
    if abs(output - start) < abs(output) / 2:
        warnings.warn(
            f"With every word absent the output is already {start:.3g}, against {output:.3g} for "
            "the text, so the baseline holds most of it and the values explain only the rest. Try "
            "another with baselines= (--baseline).",
            stacklevel=4,
        )
    spans = torch.tensor(encoded.spans)
    return replace(
        explanation,
        target_name=question.name,
        layout=replace(explanation.layout, feature_mask=(mask,), input_shapes=(tuple(mask.shape),)),
        subject=Text(texts=encoded.texts, spans=spans, probability=question.probability),
    )


def _priced(settings: Settings, encoded: EncodedText, shapley_samples: int | None) -> Settings:
    """The longer the text, the dearer an evaluation."""
    evaluations = TOKEN_BUDGET // encoded.n_tokens
    preferences = Preferences(
        fit="own", evaluations=evaluations, walks=(2, 24), fit_share=0.25, slope_walks=8
    )
    if shapley_samples is None:  # The Shapley values that go with coarse walks get half a budget.
        shapley_samples = min(max(evaluations // len(encoded.spans) // 4 * 2, 2), 24)
    return replace(settings, preferences=preferences, shapley_samples=shapley_samples)
