"""A photograph, explained by its patches."""

from dataclasses import dataclass

from torch import Tensor

from ._subject import Subject


@dataclass(frozen=True, eq=False, kw_only=True)
class Photograph(Subject):
    """What `explain_image` and `class_map` explain.

    Attributes:
        image: The crop that the model saw: (H, W, 3) uint8.
        probability: For a classifier, the probability of the target.
    """

    picture = "photograph"

    image: Tensor
    probability: float | None = None
