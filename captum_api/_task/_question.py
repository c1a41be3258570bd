"""Which of a model's outputs is explained, and the probability that goes with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..game import unwrap
from ._classes import ClassNames, find_class, name_classes

OUTPUTS = ("auto", "logits", "probabilities", "scores")


@dataclass(frozen=True)
class Question:
    """Why the class `target`, and not `against` if there is one.

    Attributes:
        lone: If one output decides between two classes: what the target's score is at an output of
            0, and how it changes with the output.
    """

    class_names: list[str]
    target: int
    against: int | None
    probability: float | None
    lone: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        classes = [self.class_names[i] for i in (self.target, self.against) if i is not None]
        return " against ".join(classes)

    def scores(self, outputs: Tensor) -> Tensor:
        """Each class's output, less that of `against`."""
        if self.lone is not None:
            # The other class scores 0, so that a softmax gives the right probability.
            own = self.lone[0] + self.lone[1] * outputs.reshape(-1, 1)
            return nn.functional.pad(own, (self.target, len(self.class_names) - 1 - self.target))
        outputs = outputs.reshape(-1, len(self.class_names))
        return outputs if self.against is None else outputs - outputs[:, self.against, None]


class Scores(nn.Module):
    """A question's scores, from the model or from `call`, which runs it.

    As a module, it lets `explain` see the model's mode and precision.
    """

    def __init__(self, model: nn.Module, question: Question, call: Callable | None = None) -> None:
        super().__init__()
        self.model, self.question, self.call = model, question, call
        self.training = getattr(model, "training", False)  # A frozen script has no mode.

    def forward(self, *arguments: Any) -> Tensor:
        return self.question.scores(unwrap((self.call or self.model)(*arguments)))


def ask(
    model: nn.Module,
    outputs: Tensor,
    kind: str,
    class_names: ClassNames | None,
    target: Any,
    against: Any,
) -> Question:
    """The question about one input's `outputs`, which are of a `kind` in `OUTPUTS`."""
    problem = getattr(getattr(model, "config", None), "problem_type", None)
    is_lone, n_names = len(outputs) == 1, None if class_names is None else len(class_names)
    if kind == "auto":
        # A lone output is a logit only if two names or a Hugging Face configuration say so.
        is_score = is_lone and problem is None and n_names != 2
        kind = "scores" if is_score or problem == "regression" else "logits"
    probabilities = outputs
    if kind == "logits":
        independent = is_lone or problem == "multi_label_classification"
        probabilities = outputs.sigmoid() if independent else outputs.softmax(0)
    is_binary = is_lone and kind != "scores"
    if is_binary and n_names == 2:
        probabilities = outputs = torch.cat([1 - probabilities, probabilities])
    names = name_classes(model, class_names, len(outputs))

    chosen = int(outputs.argmax()) if target is None else find_class(target, names, "target")
    rival = None if against is None else find_class(against, names, "against")
    if rival == chosen:
        what = "the predicted class" if target is None else "the target"
        raise ValueError(
            f"against is {names[chosen]!r}, which is also {what}; name another class in one of "
            "target and against."
        )
    probability = float(probabilities[chosen])
    if not is_binary:
        return Question(names, chosen, rival, None if kind == "scores" else probability)
    is_flipped = n_names == 2 and chosen == 0
    if n_names != 2 and target is None and probability < 0.5:  # The one named class lost.
        names, probability, is_flipped = [f"not {names[0]}"], 1 - probability, True
    lone = (int(kind == "probabilities"), -1) if is_flipped else (0, 1)
    return Question(names, chosen, rival, probability, lone)
