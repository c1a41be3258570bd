"""A text, explained by its parts."""

from dataclasses import dataclass

from torch import Tensor

from ._subject import Subject


@dataclass(frozen=True, eq=False, kw_only=True)
class Text(Subject):
    """What `explain_text` and `explain_parts` explain.

    Attributes:
        texts: The text, or the pair of texts.
        spans: Each feature's text index, start and end: (n, 3).
        probability: For a classifier, the probability of the target.
    """

    picture = "text"

    texts: list[str]
    spans: Tensor
    probability: float | None = None
