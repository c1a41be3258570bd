"""A photograph and a classifier, made ready for any attribution method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..game import ModelGame
from ..masks import patch_mask, superpixel_mask
from ._baselines import named_baseline
from ._classes import ClassNames, find_class, name_classes
from ._preprocessing import preprocess_image


class Scores(nn.Module):
    """A classifier's logits as a plain tensor, less the logit of ``against`` if there is one."""

    def __init__(self, model: nn.Module, against: int | None = None) -> None:
        super().__init__()
        self.model, self.against, self.training = model, against, model.training

    def forward(self, images: Tensor, *arguments: Any) -> Tensor:
        output = self.model(images, *arguments)
        logits = getattr(output, "logits", output)
        return logits if self.against is None else logits - logits[:, self.against, None]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The arguments of ``attribute`` for one photograph, and what a picture of it needs."""

    forward: Scores
    inputs: Tensor
    baselines: Any
    feature_mask: Tensor
    feature_names: list[str] | None
    target: int
    class_names: list[str]
    probability: float
    image: Tensor

    @property
    def model(self) -> nn.Module:
        return self.forward.model

    @property
    def against(self) -> int | None:
        return self.forward.against

    @property
    def n_features(self) -> int:
        return int((self.feature_mask.unique() >= 0).sum())

    @property
    def target_name(self) -> str:
        name = self.class_names[self.target]
        if self.against is None:
            return name
        return f"{name} against {self.class_names[self.against]}"


def prepare(
    model: nn.Module,
    image: Any,
    preprocess: Callable[..., Any],
    *,
    class_names: ClassNames | None = None,
    target: int | str | None = None,
    against: int | str | None = None,
    grid: int | tuple[int, int] = 14,
    superpixels: int | None = None,
    feature_mask: Any = None,
    baselines: Any = None,
    additional_forward_args: Any = None,
) -> Problem:
    """The arguments are those of ``explain_image``."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}.")
    inputs, crop, black = preprocess_image(image, preprocess, model)
    weight = next((p for p in model.parameters() if p.is_floating_point()), inputs)
    inputs = inputs.to(weight.device, weight.dtype)
    mask, feature_names = _features(inputs, crop, grid, superpixels, feature_mask)
    if isinstance(baselines, str):
        baselines = named_baseline(baselines, inputs, black)
    logits = _logits(model, inputs, baselines, additional_forward_args)
    names = name_classes(model, class_names, len(logits))
    chosen, rival = _choose_classes(logits, names, target, against)
    return Problem(
        forward=Scores(model, rival),
        inputs=inputs,
        baselines=baselines,
        feature_mask=mask,
        feature_names=feature_names,
        target=chosen,
        class_names=names,
        probability=float(_probabilities(model, logits)[chosen]),
        image=crop,
    )


def _features(
    inputs: Tensor, crop: Tensor, grid: Any, superpixels: int | None, feature_mask: Any
) -> tuple[Tensor, list[str] | None]:
    if feature_mask is not None:
        if superpixels is not None:
            raise ValueError("Got both feature_mask and superpixels; pass one of them.")
        return torch.as_tensor(feature_mask, device=inputs.device), None
    if superpixels is not None:
        mask = superpixel_mask(crop.permute(2, 0, 1)[None], superpixels).to(inputs.device)
        return mask, [f"superpixel {index}" for index in range(int(mask.max()) + 1)]
    mask = patch_mask(inputs, grid)
    columns = int(mask[0, 0, 0, -1]) + 1
    places = (divmod(index, columns) for index in range(int(mask.max()) + 1))
    return mask, [f"row {row}, column {column}" for row, column in places]


def _logits(model: nn.Module, inputs: Tensor, baselines: Any, arguments: Any) -> Tensor:
    """Through a game, which refuses a model in training mode before it runs."""
    whole = torch.zeros(1, 1, 1, 1, dtype=torch.long)
    game = ModelGame(model, inputs, baselines, None, arguments, whole, perturbations_per_eval=1)
    if len(game.shape) != 2:
        raise ValueError("model must return logits of shape (batch, classes); got one number.")
    return game.values(torch.ones(1, 1, dtype=torch.bool, device=game.device))[0, 0]


def _choose_classes(
    logits: Tensor, names: list[str], target: Any, against: Any
) -> tuple[int, int | None]:
    chosen = int(logits.argmax()) if target is None else find_class(target, names, "target")
    rival = None if against is None else find_class(against, names, "against")
    if rival == chosen:
        what = "the predicted class" if target is None else "the target"
        raise ValueError(
            f"against is {names[chosen]!r}, which is also {what}; name another class in one of "
            "target and against."
        )
    return chosen, rival


def _probabilities(model: nn.Module, logits: Tensor) -> Tensor:
    kind = getattr(getattr(model, "config", None), "problem_type", None)
    independent = len(logits) == 1 or kind == "multi_label_classification"
    return logits.sigmoid() if independent else logits.softmax(0)
