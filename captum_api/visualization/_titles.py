"""What a picture or a page says of its values: their name, their output and their side."""

from torch import Tensor

from ..estimators import RULES, SLOPES_NOTE
from ..explanation import Explanation

Index = tuple[int, ...]  # an example, or an example and one of its outputs

_TITLES = {name: rule.title for name, rule in RULES.items()} | {"class": "Class map"}
_SIDES = {
    frozenset({1}): "Direction up: what holds the output up, with full credit for each reason.",
    frozenset(
        {-1}
    ): "Direction down: what pushes the output down, with full credit for each reason.",
    frozenset({1, -1}): "Direction up for some outputs and down for others: what moved each from "
    "the baseline's, with full credit for each reason.",
}


def picture_of(explanation: Explanation) -> str:
    return explanation._about.picture


def title_of(explanation: Explanation) -> str:
    """What its values are. Unclipped slopes give no Shapley values, but the paper's Approx. SV."""
    if (explanation.rule, explanation.estimator) == ("shapley", "gradient"):
        return "Approx. SV"
    return _TITLES[explanation.rule]


def titled_maps(explanation: Explanation) -> dict[str, Tensor]:
    """The values, and the Shapley values where those are others, by title."""
    maps = {title_of(explanation): explanation.values}
    if explanation.shapley is not None:
        maps.setdefault(RULES["shapley"].title, explanation.shapley)
    return maps


def output_name(explanation: Explanation, index: Index) -> str:
    """What the values at `index` explain."""
    e, (example, *output) = explanation, index
    if picture_of(e) == "answer":
        return e.answer[slice(*e.answer_spans[output[0] if output else 0])]
    if output:
        return f"{e.target_name}, output {output[0]}" if e.target_name else f"output {output[0]}"
    target = e.target[example] if isinstance(e.target, list) else e.target
    if e.target_name and e.target_name.isdigit():  # Alone in a title, it would read as a value.
        return f"target {e.target_name}"
    return e.target_name or ("the output" if target is None else f"output {target}")


def probability_note(explanation: Explanation) -> str:
    probability = explanation.probability
    return "" if probability is None else f" (probability {probability:.3f})"


def side_note(explanation: Explanation, index: tuple = ()) -> str:
    """Which side API shows, at `index` or over all. Empty for values that have no side."""
    if explanation.rule != "api" or explanation.direction is None:
        return ""
    return _SIDES[frozenset(explanation.direction[index].int().unique().tolist())]


def run_note(explanation: Explanation) -> str:
    """What the run says of itself. Files of earlier releases do not say what slopes give."""
    is_biased = explanation.estimator == "gradient" and explanation.rule != "class"
    return explanation.run.note or SLOPES_NOTE * is_biased


def notes_on(explanation: Explanation, index: tuple = ()) -> list[str]:
    """What a reader must know to read the values, in whole sentences."""
    return [note for note in (side_note(explanation, index), run_note(explanation)) if note]


def alerts_on(explanation: Explanation) -> list[str]:
    """What a reader must know first: where an outcome's table contradicts its graph."""
    is_outcome = picture_of(explanation) == "outcome"
    return explanation._about.first_lines(explanation) if is_outcome else []
