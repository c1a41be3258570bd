"""A photograph and a classifier, made ready for any attribution method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .._base import check_choice
from .._task import OUTPUTS, ClassNames, Scores, ask
from ..explanation import Explanation
from ..explanation.subjects import Photograph
from ..game import Model, ModelGame, unwrap
from ..masks import patch_mask, superpixel_mask
from ..metrics import are_probabilities
from ._preprocessing import named_baseline, preprocess_image

# The best map in a given time has about 20 steps a walk: see docs/results/speed.md.
STEPS_PER_WALK = 20
_RESHAPES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy")


@dataclass(frozen=True, kw_only=True)
class PreparedImage:
    """A photograph and a classifier, ready for any Captum method, `compare` or `check`.

    Attributes:
        forward: The model, which gives each class's logit less that of `against`.
        arguments: `inputs`, `baselines`, `target` and `feature_mask`, as `attribute` takes them.
        stride: The patches that join at each step of `explain_image`'s coarse walks.
        image: The crop that the model saw: (H, W, 3) uint8.
    """

    forward: Scores
    arguments: dict[str, Any]
    feature_names: list[str] | None
    n_features: int
    stride: int
    image: Tensor

    def described(self, explanation: Explanation) -> Explanation:
        """With the crop, and the class's name and probability."""
        question = self.forward.question
        subject = Photograph(image=self.image, probability=question.probability)
        return replace(explanation, target_name=question.name, subject=subject)


def prepare_image(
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
    outputs: str = "auto",
) -> PreparedImage:
    """The game that :func:`explain_image` explains, given the same arguments."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}.")
    check_choice("outputs", outputs, OUTPUTS)
    inputs, crop, black = preprocess_image(image, preprocess, model)
    weight = next((p for p in model.parameters() if p.is_floating_point()), inputs)
    inputs = inputs.to(weight.device, weight.dtype)
    mask, feature_names = _features(inputs, crop, grid, superpixels, feature_mask)
    if isinstance(baselines, str):
        baselines = named_baseline(baselines, inputs, black)
    own = _own_outputs(model, inputs, baselines, additional_forward_args)
    if outputs == "auto" and _are_probabilities(own, Model(model, additional_forward_args), inputs):
        outputs = "probabilities"
    question = ask(model, own, outputs, class_names, target, against)
    arguments = {"inputs": inputs, "baselines": baselines, "feature_mask": mask}
    n_features = int((mask.unique() >= 0).sum())
    return PreparedImage(
        forward=Scores(model, question),
        arguments={**arguments, "target": question.target},
        feature_names=feature_names,
        n_features=n_features,
        stride=max(1, round(n_features / STEPS_PER_WALK)),
        image=crop,
    )


def _features(
    inputs: Tensor, crop: Tensor, grid: Any, superpixels: int | None, feature_mask: Any
) -> tuple[Tensor, list[str] | None]:
    if feature_mask is not None:
        if superpixels is not None:
            raise ValueError("Got both feature_mask and superpixels; pass one of them.")
        return torch.as_tensor(feature_mask), None
    if superpixels is not None:
        mask = superpixel_mask(crop.permute(2, 0, 1)[None], superpixels).to(inputs.device)
        return mask, [f"superpixel {index}" for index in range(int(mask.max()) + 1)]
    mask = patch_mask(inputs, grid)
    columns = int(mask[0, 0, 0, -1]) + 1
    places = (divmod(index, columns) for index in range(int(mask.max()) + 1))
    return mask, [f"row {row}, column {column}" for row, column in places]


def _own_outputs(model: nn.Module, inputs: Tensor, baselines: Any, arguments: Any) -> Tensor:
    """Through a game, which refuses a model in training mode before it runs."""
    whole = torch.zeros(1, 1, 1, 1, dtype=torch.long)
    game = ModelGame(model, inputs, baselines, None, arguments, whole, perturbations_per_eval=1)
    if len(game.shape) > 2 and game.shape[1:] != (1,) * (len(game.shape) - 1):
        raise ValueError(f"model must return the shape (batch, classes); got {game.shape}.")
    return game.full_output().flatten()


def _are_probabilities(outputs: Tensor, model: Model, inputs: Tensor) -> bool:
    """Whether they add up to 1, or a sigmoid is the last thing to change them."""
    if outputs.min() < 0 or outputs.max() > 1:
        return False
    if are_probabilities(outputs[None]):
        return True
    with torch.inference_mode(False), torch.enable_grad():
        step = getattr(unwrap(model([inputs.clone().requires_grad_().clone()], 1)), "grad_fn", None)
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(("Sigmoid", "Softmax"))
