"""Any vision model as a model of one number, which the user's `score` reads from its output."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

Score = Callable[[Any], Any]


class Scored(nn.Module):
    """Gives the scores of some images as a column, (B, 1)."""

    def __init__(self, model: nn.Module, score: Score) -> None:
        super().__init__()
        if not callable(score):
            raise TypeError(
                f"score must be a function of the model's output; got {type(score).__name__}."
            )
        self.model, self.score = model, score
        self.training = getattr(model, "training", False)  # A frozen script has no mode.

    def forward(self, images: Tensor, *others: Any) -> Tensor:
        output, rows = self.model(images, *others), len(images)
        scores = self.score(output)
        if not isinstance(scores, Tensor) or scores.shape not in ((rows,), (rows, 1)):
            got = f"the shape {tuple(scores.shape)}" if torch.is_tensor(scores) else type(scores)
            raise ValueError(
                f"score must return a tensor with one number for each image, of shape ({rows},); "
                f"got {got}. Keep the first dimension, as in `lambda output: output[:, 3]`."
            )
        if images.requires_grad and _has_gradient(output) and not scores.requires_grad:
            raise ValueError(
                "score carries no gradient. Compute it with torch, and without detach, argmax or "
                "a comparison. By default explain_image needs no gradient."
            )
        return (scores if scores.is_floating_point() else scores.float()).reshape(rows, 1)


def _has_gradient(output: Any) -> bool:
    """Of the tensors in a tuple or a dict, or in the attributes of another object."""
    parts = tree_leaves([output, getattr(output, "__dict__", None)])
    return any(isinstance(part, Tensor) and part.requires_grad for part in parts)
