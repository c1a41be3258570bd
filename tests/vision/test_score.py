"""Models that are no classifiers, through `score`."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from captum_api import fast_copy
from captum_api.vision import class_map, explain_image
from captum_api.visualization import plot_image
from naive import close

IMAGE = torch.rand(3, 16, 16, generator=torch.Generator().manual_seed(0))


class Detector(nn.Module):
    """Each quarter of the image has a box, whose logit is that quarter's brightness."""

    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(3, 1, 1, bias=False)
        nn.init.ones_(self.features.weight)

    def forward(self, images):
        logits = nn.functional.avg_pool2d(self.features(images), 8).flatten(1)
        return SimpleNamespace(logits=logits[..., None], boxes=logits.sigmoid())


def second_box(output):
    return output.logits[:, 1, 0]


def explain(function, score, **options):
    return function(Detector(), IMAGE, torch.clone, score=score, grid=2, **options)


def test_the_score_of_one_box_is_explained():
    brightness = IMAGE[:, :8, 8:].sum(0).mean()
    close(explain(explain_image, second_box).values, [[0, brightness, 0, 0]])
    found = explain(class_map, second_box)
    close(found.output, [brightness])
    assert found.values.argmax() == 1 and found.probability is None
    assert plot_image(found).get_suptitle() == "score"
    named = explain(class_map, lambda output: -output.boxes[:, 1:2], class_names=["dark"])
    assert named.values.argmin() == 1 and named.target_name == "dark"


def test_the_gradient_model_is_scored_too():
    model = nn.Sequential(nn.Conv2d(3, 2, 1)).eval()
    options = {"score": lambda output: output[:, 1].mean((1, 2)), "grid": 4, "seed": 0}
    options |= {"estimator": "gradient", "stride": 2}
    half = fast_copy(model, IMAGE[None], dtype=torch.bfloat16)
    found = explain_image(model, IMAGE, torch.clone, gradient_model=half, **options)
    close(found.values, explain_image(model, IMAGE, torch.clone, **options).values, 0.01)


@pytest.mark.parametrize("function", [class_map, explain_image])
@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (lambda output: output.boxes, {}, r"each image, of shape \(1,\); got the shape \(1, 4\)"),
        (lambda output: output.boxes[0, 1], {}, r"got the shape \(\)"),
        (lambda output: output.boxes.max().item(), {}, "got <class 'float'>"),
        (second_box, {"target": 0}, "drop target"),
        ("logits", {}, "score must be a function"),
    ],
)
def test_mistakes_are_named(function, score, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain(function, score, **options)


@pytest.mark.parametrize("cut", [torch.detach, lambda scores: scores > 1])
def test_a_score_without_a_gradient_has_only_forward_passes(cut):
    def score(output):
        return cut(second_box(output))

    with pytest.raises(ValueError, match="score carries no gradient"):
        explain(class_map, score)
    with pytest.raises(ValueError, match="score carries no gradient"):
        explain(explain_image, score, estimator="gradient")
    assert explain(explain_image, score).values.argmax() == 1
