"""One call from a question and its sources to what the answer rests on."""

import reprlib
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._base import check_choice, check_count
from ..estimators import Preferences, eligible
from ..explanation import Explanation
from ..explanation.subjects import Answer
from ..game import AnswerGame
from ._deletion import Options, list_texts
from ._prompts import Prompt, check_language_model, default_prompt, greedy_answer, tokenize_prompts
from ._roles import estimate_with_roles
from ._units import check_text, unit_spans

_PREFERENCES = Preferences(fit="own", exact=2**6, walks=(2, 2), slope_walks=2, screen=(12, 8))


def explain_answer(
    model: Any,
    tokenizer: Any,
    question: str,
    sources: str | Iterable[str] | Mapping[Any, str],
    *,
    answer: str | None = None,
    spans: str | Iterable[str] | None = None,
    prompt: Prompt | None = None,
    rule: str = "api",
    scale: str = "log",
    screen: int | str | None = "auto",
    max_new_tokens: int = 128,
    **options: Any,
) -> Explanation:
    r"""Explain a language model's answer by the sources in its prompt.

    The value :math:`v(S)` of a set of sources is the log probability of the answer after a prompt
    that holds only those, in their own order. Up to 6 sources, every set is evaluated. More get
    two walks, which are about n² prompts, unless ``n_samples`` or ``tolerance`` is given.
    ``leave_one_out`` takes up to n more, which ``max_evaluations`` does not count.

    The result's ``roles`` rest on fixed thresholds. With m the largest API value or absolute
    Shapley value, a source is ``"against"`` if its Shapley value is at most −0.15 m. It is
    ``"needed"`` if removing it alone loses m / 4 and half of its API value, and otherwise
    ``"backed up"`` if its API value reaches m / 2. The rest are ``"unused"``, and so are all if
    m stands for a change in probability of under 10%. ``copies`` joins each backed-up source to
    those with which its negative interaction is at least half of its strongest.

    Args:
        model: A model as ``AutoModelForCausalLM`` or ``AutoModelForSeq2SeqLM`` loads it.
        tokenizer: Its tokenizer.
        question: The question.
        sources: A list of passages, a dict from names to passages, or one text, which is split
            into sentences.
        answer: The answer to explain, which is tokenised as given, without special tokens. By
            default, the model's greedy one.
        spans: A list of parts of the answer, or ``"sentences"``, to explain each by itself: the
            summed log probability of the tokens that it overlaps. A part that occurs twice is
            taken at its first place after the part before it.
        prompt: Makes the prompt from the question and a list of passages, which may be empty. It
            is tokenised as ``tokenizer(text)`` does. The default is ``Context:``, the passages,
            ``Question: ...`` and ``Answer:``, in the tokenizer's chat template if it has one.
            Without one no blank follows, so start a decoder's answer with a blank.
        rule: ``"api"`` or ``"shapley"``. The other one comes from the same evaluations.
        scale: ``"probability"`` explains the probability and not its ``"log"``.
        screen: Screen the sources first, and spend the walks on at most this many; None for no
            screen. ``"auto"`` keeps 8 of more than 12, unless ``estimator="exact"``. The
            others are absent from the walks and from ``leave_one_out``.
        max_new_tokens: The longest that the model's own answer may be.
        **options: The options of :meth:`~captum_api.AggregatedPositiveInteractions.explain` that
            concern the estimate. A batch holds as many tokens as ``perturbations_per_eval`` full
            prompts.

    Returns:
        An explanation with ``values`` of shape (1, n), or (1, T, n) for T spans. Its ``roles``
        say which sources are needed, backed up by another, or against the answer.

    Raises:
        ValueError: If there is no source, the answer is empty, a span is not in it, or the prompt
            is too long for the model.
    """
    check_language_model(model, tokenizer)
    names, passages = _name_sources(sources)
    if prompt is None or question != "":
        check_text(question, "The question")
    check_choice("scale", scale, ("log", "probability"))
    checked = _check_options(rule, screen, options)
    wanted = _check_spans(spans, tokenizer)
    if not (prompt is None or callable(prompt)):
        raise TypeError("prompt must be a function of the question and a list of passages.")
    template = prompt or default_prompt(tokenizer)

    def write(present: list[int]) -> str:
        text = template(question, [passages[i] for i in present])
        if not isinstance(text, str):
            raise TypeError(f"prompt returned a {type(text).__name__}. It must return a str.")
        return text

    if answer is None:
        longest = check_count("max_new_tokens", max_new_tokens)
        answer = greedy_answer(model, tokenizer, write(list(range(len(passages)))), longest)
    check_text(answer, "The answer")
    answer_ids = tokenizer(answer, add_special_tokens=False, verbose=False)["input_ids"]
    if not answer_ids:
        raise ValueError(f"The tokenizer finds no token in the answer {reprlib.repr(answer)}.")
    places = [(0, len(answer))] if wanted is None else _locate(wanted, answer)
    game = AnswerGame(
        model,
        len(passages),
        write,
        lambda prompts: tokenize_prompts(model, tokenizer, prompts, len(answer_ids)),
        answer_ids,
        None if wanted is None else _overlapping_tokens(tokenizer, answer, places),
        as_probability=scale == "probability",
        prompts_per_call=checked.perturbations_per_eval,
    )
    subject = Answer(
        texts=passages,
        spans=torch.tensor([(i, 0, len(passage)) for i, passage in enumerate(passages)]),
        question=question,
        answer=answer,
        answer_spans=places,
        scale=scale,
    )
    explanation = replace(
        estimate_with_roles(game, checked.settings, names, subject), target_name=answer
    )
    if game.scorer.needs_no_source:
        warnings.warn(
            "The model gives this answer with no source at all, so it need not rest on any. The "
            "values show only how much surer each source makes it.",
            stacklevel=2,
        )
    return checked.count(explanation, game)


def _name_sources(sources: object) -> tuple[list[str], list[str]]:
    """The names and the passages. A passage without a name is its own."""
    if isinstance(sources, str):
        check_text(sources, "sources")
        sources = [sources[start:end] for start, end in unit_spans(sources, "sentence")]
    if isinstance(sources, Mapping):
        return [str(name) for name in sources], list_texts(list(sources.values()), "sources")
    passages = list_texts(sources, "sources")
    return passages, passages


def _check_options(rule: str, screen: Any, options: dict[str, Any]) -> Options:
    if screen == "auto":
        checked = Options.of(options, rule, _PREFERENCES)
    else:
        checked = Options.of(options | {"screen": screen}, rule, replace(_PREFERENCES, screen=None))
    if "pairs" not in options:
        with suppress(ValueError):  # Roles rest on pairs, wherever the other options allow them.
            eligible(with_pairs := replace(checked.settings, pairs=True))
            return replace(checked, settings=with_pairs)
    return checked


def _check_spans(spans: object, tokenizer: Any) -> str | list[str] | None:
    if spans is None:
        return None
    if not getattr(tokenizer, "is_fast", False):
        raise TypeError(
            f"{type(tokenizer).__name__} gives no character offsets, which spans need. Pass a "
            "tokenizer backed by the tokenizers library."
        )
    if isinstance(spans, str) and spans != "sentences":
        raise ValueError(f"spans is {spans!r}. Pass 'sentences', or a list such as [{spans!r}].")
    return spans if isinstance(spans, str) else list_texts(spans, "spans")


def _locate(spans: str | list[str], answer: str) -> list[tuple[int, int]]:
    """Each span's first place after the span before it, or else its first place."""
    if isinstance(spans, str):
        return unit_spans(answer, "sentence")
    places, end = [], 0
    for span in spans:
        if span not in answer:
            raise ValueError(
                f"The span {span!r} is not in the answer {answer[:200]!r}. Copy it from there, "
                "with the same capitals and blanks."
            )
        start = answer.find(span, end if span in answer[end:] else 0)
        places.append((start, end := start + len(span)))
    return places


def _overlapping_tokens(tokenizer: Any, answer: str, places: list[tuple[int, int]]) -> Tensor:
    """Whether each span overlaps each token: (T, tokens)."""
    encoding = tokenizer(
        answer, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    tokens, bounds = torch.tensor(encoding["offset_mapping"]), torch.tensor(places)
    overlaps = (tokens[:, 0] < bounds[:, 1:]) & (tokens[:, 1] > bounds[:, :1])
    for (start, end), row in zip(places, overlaps, strict=True):
        if not row.any():
            raise ValueError(f"The tokenizer finds no token in the span {answer[start:end]!r}.")
    return overlaps
