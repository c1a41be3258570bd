"""One call from a question and its sources to what the answer rests on."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .._base import check_choice, check_count
from ..estimators import Preferences, eligible, make_plan
from ..explanation import Explanation
from ..explanation.subjects import Answer
from ..game import AnswerGame, TextGame
from ._answer_tokens import AnswerTokens, given_answer, own_answer
from ._deletion import Options, list_texts
from ._messages import Messages
from ._prompts import Prompt, Prompts
from ._roles import estimate_with_roles
from ._sources import name_sources
from ._units import check_text, unit_spans
from ._verdict import MIN_GAIN, check_min_gain, overlapping, with_verdicts

_PREFERENCES = Preferences(fit="own", exact=2**6, walks=(2, 2), slope_walks=2, screen=(12, 8))


def explain_answer(
    model: Any,
    tokenizer: Any,
    question: str | Messages,
    sources: str | Iterable[Any] | Mapping[Any, Any],
    *,
    answer: str | None = None,
    spans: str | Iterable[str] | None = None,
    prompt: Prompt | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    rule: str = "api",
    min_gain: float = MIN_GAIN,
    scale: str = "log",
    screen: int | str | None = "auto",
    max_new_tokens: int = 128,
    **options: Any,
) -> Explanation:
    r"""Say whether a language model's answer rests on the sources in its prompt, and on which.

    The value :math:`v(S)` of a set of sources is the log probability of the answer after a prompt
    that holds only those, in their own order. Up to 6 sources, every set is evaluated. More take
    about n² prompts, unless ``n_samples`` or ``tolerance`` is given.

    Args:
        model: A model as ``AutoModelForCausalLM`` or ``AutoModelForSeq2SeqLM`` loads it, or a
            :class:`ServedModel`.
        tokenizer: Its tokenizer.
        question: The question, or a list of chat messages that ends with the user's. The sources
            go into that last message.
        sources: A list of passages, a dict from names to passages, or one text, which is split
            into sentences. A passage is a text, a dict with ``text``, or a document with
            ``page_content``, ``text`` or ``content``. A ``title`` names it, and is not read.
        answer: The answer to explain. Where the prompt ends in no blank, it gets one first if the
            model finds that likelier. By default, the model writes one by greedy decoding, under
            its ``generation_config``, and the result's ``decoding`` says how.
        spans: A list of parts of the answer, or ``"sentences"``, to explain each by itself: the
            summed log probability of the tokens that it overlaps. A part that occurs twice is
            taken at its first place after the part before it.
        prompt: Makes the whole prompt from the question and a list of passages, which may be
            empty. The default is ``Context:``, the passages, ``Question: ...`` and ``Answer:``, in
            the tokenizer's chat template if it has one. It may return a list of chat messages. In
            a chat it gets the last message's text, and its result takes that message's place.
        chat_template_kwargs: Options of that template. ``enable_thinking`` is False unless given.
        rule: ``"api"`` or ``"shapley"``. The other one comes from the same evaluations.
            ``"solo"`` only tries each source alone: n + 2 prompts, with the verdict and no roles.
        min_gain: The gain, in nats, from which a part of the answer is supported. The gain is
            :math:`\sum p \log(p / p_0)` over its tokens, where :math:`p` is a token's probability
            with all sources and :math:`p_0` with none.
        scale: ``"probability"`` explains the probability and not its ``"log"``.
        screen: Screen the sources first, and spend the walks on at most this many; None for no
            screen. ``"auto"`` screens more than 12, unless ``estimator="exact"``. It keeps 8, or
            as many more as the answer needs.
        max_new_tokens: The longest that the model's own answer may be.
        **options: The options of :meth:`~captum_api.AggregatedPositiveInteractions.explain` that
            concern the estimate, such as ``backups``. ``direction`` is ``"auto"`` by default. A
            batch holds as many tokens as ``perturbations_per_eval`` full prompts.

    Returns:
        An explanation with ``values`` of shape (1, n), or (1, T, n) for T spans. Its ``support``
        calls each of them "supported", "from memory" or "unsupported", and ``sentences`` does so
        for each sentence. That is about what the model relies on, and not about what is true. Its
        ``roles`` say which sources are needed, backed up by another, or against the answer.

    Raises:
        ValueError: If there is no source, the answer is empty, a span is not in it, or the prompt
            is too long for the model; or if the model is random, as with dropout; or if a server
            fails its check.
        TypeError: If the model sees later tokens, as BERT and XLNet do.
        ConnectionError: If a request to a server fails, after the client's retries.
    """
    names, passages = name_sources(sources)
    check_choice("scale", scale, ("log", "probability"))
    checked = _check_options(rule, screen, options)
    wanted = _check_spans(spans)
    min_gain = check_min_gain(min_gain)
    check_count("max_new_tokens", max_new_tokens)
    prompts = Prompts(model, tokenizer, question, passages, prompt, chat_template_kwargs)
    # What is hopeless is refused before the model runs.
    make_plan(TextGame(len(passages), (1,), prompts.write), checked.settings)
    if answer is not None:
        check_text(answer, "The answer")
        _locate(wanted, answer)
    tokens = given_answer(prompts, answer) if answer else own_answer(prompts, max_new_tokens)
    answer, places = tokens.text, _locate(wanted, tokens.text)
    overlaps = None if wanted is None else _overlapping_tokens(tokens, places)
    ends = (prompts.bare, prompts.full)
    game = AnswerGame(
        prompts.model.scorer(tokens.opening, tokens.ids, *ends, checked.perturbations_per_eval),
        len(passages),
        prompts.write,
        lambda texts: prompts.ids(texts, len(tokens.opening + tokens.ids)),
        len(tokens.ids),
        overlaps,
        as_probability=scale == "probability",
        half_precision=prompts.model.half_precision,
    )
    subject = Answer(
        texts=passages,
        spans=torch.tensor([(i, 0, len(passage)) for i, passage in enumerate(passages)]),
        question=prompts.question,
        answer=answer,
        answer_spans=places,
        scale=scale,
        decoding=tokens.decoding,
        model_name=prompts.model.name,
        warnings=tokens.warnings or [],
    )
    subject = with_verdicts(subject, game, tokens, min_gain)
    explanation = estimate_with_roles(game, checked.settings, names, subject)
    return checked.count(replace(explanation, target_name=answer), game)


def _check_options(rule: str, screen: Any, options: dict[str, Any]) -> Options:
    if screen == "auto":
        checked = Options.of(options, rule, _PREFERENCES)
    else:
        checked = Options.of(options | {"screen": screen}, rule, replace(_PREFERENCES, screen=None))
    if "pairs" not in options:
        with suppress(ValueError):  # Pairs guide the search for roles, where options allow them.
            eligible(with_pairs := replace(checked.settings, pairs=True))
            return replace(checked, settings=with_pairs)
    return checked


def _check_spans(spans: object) -> str | list[str] | None:
    if spans is None:
        return None
    if isinstance(spans, str) and spans != "sentences":
        raise ValueError(f"spans is {spans!r}. Pass 'sentences', or a list such as [{spans!r}].")
    return spans if isinstance(spans, str) else list_texts(spans, "spans")


def _locate(spans: str | list[str] | None, answer: str) -> list[tuple[int, int]]:
    """Each span's first place after the span before it, or else its first place."""
    if not isinstance(spans, list):
        return unit_spans(answer, "sentence") if spans else [(0, len(answer))]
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


def _overlapping_tokens(answer: AnswerTokens, places: list[tuple[int, int]]) -> Tensor:
    """Whether each span overlaps each token: (T, tokens)."""
    if answer.offsets is None:
        raise TypeError(
            "The tokenizer gives no character offsets, which the spans of a given answer need. "
            "Leave out the answer, so that the model writes its own, or the spans."
        )
    overlaps = overlapping(answer.offsets, places)
    for (start, end), row in zip(places, overlaps, strict=True):
        if not row.any():
            raise ValueError(
                f"The tokenizer finds no token in the span {answer.text[start:end]!r}."
            )
    return overlaps
