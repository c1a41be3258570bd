"""One call from any function of a text to the parts that it rests on."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from .._base import check_choice
from ..estimators import Preferences, estimate
from ..explanation import Explanation
from ..explanation.subjects import Text
from ..game import ScoreGame
from ._deletion import Options, list_texts
from ._units import check_text, unit_spans

_PREFERENCES = Preferences(fit="own", evaluations=2000, walks=(2, 24))


def explain_parts(
    score: Callable[[list[str]], Any],
    text: str | Iterable[str],
    *,
    unit: str = "word",
    separator: str = "\n",
    rule: str = "api",
    screen: int | None = None,
    **options: Any,
) -> Explanation:
    r"""Explain any function from texts to numbers by the parts of a text.

    The value :math:`v(S)` of a set of parts is the score of the text with the other parts
    deleted. No text is scored twice, unless ``score`` draws random numbers. The estimate spends
    about 2,000 texts, unless ``n_samples`` or ``tolerance`` is given or the parts are many.

    Args:
        score: Takes a list of texts, one of which may be empty, and returns a number for each.
            It must give a text the same number each time, so set a hosted model's temperature to 0.
        text: One text, or a list of its parts.
        unit: How one text is split: ``"word"``, ``"sentence"`` or ``"paragraph"``. Of the blanks
            around deleted parts, the widest stays.
        separator: What stands between the parts of a list.
        rule: ``"api"`` or ``"shapley"``.
        screen: Screen the parts first, and spend the walks on at most this many.
        **options: The options of :meth:`~captum_api.AggregatedPositiveInteractions.explain` that
            concern the estimate, such as ``backups``. ``direction`` is ``"auto"`` by default.
            ``perturbations_per_eval`` is the most texts in one call of ``score``, 64 by default.

    Returns:
        An explanation with ``values`` of shape (1, n), whose ``feature_names`` are the parts.

    Example:
        >>> def praises(texts):
        ...     return [float("good" in text or "fine" in text) for text in texts]
        >>> explain_parts(praises, "good and fine").values.tolist()
        [[1.0, 0.0, 1.0]]
    """
    if not callable(score):
        raise TypeError(f"score is a {type(score).__name__}. Pass a function of a list of texts.")
    check_choice("unit", unit, ("word", "sentence", "paragraph"))
    if isinstance(text, str):
        check_text(text)
        whole, spans = text, unit_spans(text, unit)
    else:
        whole, spans = _joined(list_texts(text, "text"), separator)
    parts = [whole[start:end] for start, end in spans]

    def write(present: list[int]) -> str:
        if isinstance(text, str):
            return _without_the_others(whole, spans, present, unit)
        return separator.join(parts[i] for i in present)

    checked = Options.of(options | {"screen": screen}, rule, _PREFERENCES)
    game = ScoreGame(score, len(parts), write, checked.perturbations_per_eval)
    explanation = checked.count(estimate(game, checked.settings, parts), game)
    subject = Text(texts=[whole], spans=torch.tensor([(0, *span) for span in spans]))
    return replace(explanation, target_name="this score", subject=subject)


def _joined(parts: list[str], separator: str) -> tuple[str, list[tuple[int, int]]]:
    if not isinstance(separator, str):
        raise TypeError(f"separator is {separator!r}. Pass a str, such as ' '.")
    spans, start = [], 0
    for part in parts:
        spans.append((start, start + len(part)))
        start += len(part) + len(separator)
    return separator.join(parts), spans


def _without_the_others(
    text: str, spans: list[tuple[int, int]], present: list[int], unit: str
) -> str:
    """Of the blanks around deleted parts the widest stays, so lines and paragraphs stay apart."""
    if not present:
        return ""

    def part(i: int) -> str:
        return text[slice(*spans[i])]

    pieces = [text[: spans[0][0]], part(present[0])]
    for left, right in pairwise(present):
        blanks = (text[spans[i][1] : spans[i + 1][0]] for i in range(left, right))
        blank = max(blanks, key=lambda blank: (blank.count("\n"), len(blank)))
        if not blank and right > left + 1 and len(unit_spans(part(left) + part(right), unit)) == 1:
            blank = " "  # Without its slash, "and/or" is still two words.
        pieces += [blank, part(right)]
    return "".join(pieces) + text[spans[-1][1] :]
