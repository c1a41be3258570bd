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
from ..game import Model, Precision, unwrap
from ..masks import patch_mask, superpixel_mask
from ..metrics import output_kind
from ._preprocessing import forms_of, named_baseline, preprocess_image
from ._score import Score, Scored

# The best map in a given time has about 20 steps a walk: see docs/results/speed.md.
STEPS_PER_WALK = 20


@dataclass(frozen=True, kw_only=True)
class PreparedImage:
    """A photograph and a classifier, ready for any Captum method, `compare` or `check`.

    Attributes:
        forward: The model, which gives each class's logit less that of `against`.
        arguments: `inputs`, `baselines`, `target` and `feature_mask`, as `attribute` takes them.
        scores: What `forward` gives for the photograph: (1, classes).
        precision: What the first call showed of the model's precision.
        stride: The patches that join at each step of `explain_image`'s coarse walks.
        image: The crop that the model saw: (H, W, 3) uint8.
    """

    forward: Scores
    arguments: dict[str, Any]
    scores: Tensor
    precision: Precision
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
    score: Score | None = None,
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
    if not callable(preprocess):
        raise TypeError(
            "preprocess must be a torchvision transform or a Hugging Face image processor; "
            f"got {type(preprocess).__name__}."
        )
    check_choice("outputs", outputs, OUTPUTS)
    if score is not None:
        if target is not None or against is not None or outputs not in ("auto", "scores"):
            raise ValueError("score says what is explained; drop target, against and outputs.")
        model, outputs = Scored(model, score), "scores"
        class_names = ["score"] if class_names is None else class_names
    call = Model(model, additional_forward_args)  # It refuses a model that training would change.
    inputs, crop, black, own = _first_form_that_runs(image, preprocess, model, call)
    mask, feature_names = _features(inputs, crop, grid, superpixels, feature_mask)
    if isinstance(baselines, str):
        baselines = named_baseline(baselines, inputs, black)
    if not own.isfinite().all():
        raise ValueError("The model's output is NaN or infinite for this image.")
    if outputs == "auto" and output_kind(own[None], call, [inputs]) == "probabilities":
        outputs = "probabilities"
        if target is None and len(own) == 1 and len(class_names or ()) != 2:
            target = 0  # A regression may end in a sigmoid too, so its output is not turned.
    question = ask(model, own, outputs, class_names, target, against)
    arguments = {"inputs": inputs, "baselines": baselines, "feature_mask": mask}
    n_features = int((mask.unique() >= 0).sum())
    return PreparedImage(
        forward=Scores(model, question),
        arguments={**arguments, "target": question.target},
        scores=question.scores(own),
        precision=call.precision,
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


def _first_form_that_runs(
    image: Any, preprocess: Callable[..., Any], model: nn.Module, call: Model
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """What `preprocess_image` gives, and the outputs. Only a run shows a model's channels."""
    failures: dict[str, Exception] = {}
    try:
        for name, form in forms_of(image):
            try:
                inputs, crop, black = preprocess_image(form, preprocess)
                weight = next((p for p in model.parameters() if p.is_floating_point()), inputs)
                inputs = inputs.to(weight.device, weight.dtype)
                with torch.inference_mode(False), torch.no_grad():
                    return inputs, crop, black, _one_row(unwrap(call([inputs.clone()], 1)))
            except Exception as error:  # Either may object to a form in any way.
                failures.setdefault(name, error)
    except ValueError as error:
        failures["a picture"] = error
        raise _refusal(image, failures) from None
    else:
        raise _refusal(image, failures)
    finally:
        failures.clear()  # Their tracebacks hold this frame, and through it any process group.


def _refusal(image: Any, failures: dict[str, Exception]) -> Exception:
    if "an array" not in failures:
        return next(iter(failures.values()))
    causes = "".join(f"\n  as {name}: {error}" for name, error in failures.items())
    return ValueError(f"The image array of shape {image.shape} does not reach the model:{causes}")


def _one_row(output: Any) -> Tensor:
    if not isinstance(output, Tensor) or output.squeeze().ndim > 1:
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise ValueError(
            f"model must return the shape (batch, classes); got {got}. Pass score=, a function "
            "from that output to one number for each image, such as the mean over a region."
        )
    return output.flatten()
