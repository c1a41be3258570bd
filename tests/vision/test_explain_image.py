from importlib.metadata import version

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import chelsea
from torch import nn
from torchvision import transforms
from torchvision.transforms import v2

from captum_api import AggregatedPositiveInteractions, fast_copy
from captum_api.masks import patch_mask
from captum_api.vision import explain_image

PHOTOGRAPH = Image.fromarray(chelsea()).resize((48, 32))
NORMALISE = transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))
PREPROCESS = transforms.Compose([transforms.CenterCrop(24), transforms.ToTensor(), NORMALISE])
INPUTS = PREPROCESS(PHOTOGRAPH)[None]
CROP = np.asarray(PHOTOGRAPH)[4:28, 12:36]
NAMES = ["tabby, tabby cat", "crane", "crane", "Great Dane"]


@pytest.fixture
def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 4)).eval()


@pytest.fixture
def network():
    layers = nn.Conv2d(3, 6, 5, 2), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveMaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 4)).eval()


def patch_sums(weights, baseline=0):
    """A linear model's attributions on a 4 x 4 grid."""
    products = weights.detach().view(3, 24, 24) * (INPUTS - baseline)[0]
    return products.view(3, 4, 6, 4, 6).sum((0, 2, 4)).view(1, 16)


def test_a_linear_model_gets_its_closed_form(linear):
    explanation = explain_image(linear, PHOTOGRAPH, PREPROCESS, class_names=NAMES, grid=4)
    probability, predicted = linear(INPUTS).softmax(1)[0].max(0)
    assert (explanation.target, explanation.target_name) == (predicted, NAMES[predicted])
    assert explanation.probability == pytest.approx(probability.item())
    assert explanation.feature_names[6] == "row 1, column 2"
    for values in (explanation.values, explanation.shapley):
        torch.testing.assert_close(values, patch_sums(linear[1].weight[predicted]))


def test_against_explains_the_difference_of_logits(linear):
    explanation = explain_image(
        linear, PHOTOGRAPH, PREPROCESS, class_names=NAMES, target="great_dane", against=1, grid=4
    )
    assert explanation.target_name == "Great Dane against crane"
    assert explanation.probability == pytest.approx(linear(INPUTS).softmax(1)[0, 3].item())
    weights = linear[1].weight
    torch.testing.assert_close(explanation.values, patch_sums(weights[3] - weights[1]))


def blurred():
    def blur(array):
        return gaussian_filter(array, (0, 0, 1.5, 1.5), mode="constant", truncate=9)

    return torch.tensor(blur(INPUTS.numpy()) / blur(np.ones_like(INPUTS.numpy())))


@pytest.mark.parametrize(
    ("baselines", "expected"),
    [
        ("zero", 0),
        ("black", NORMALISE(torch.zeros(3, 1, 1))),
        ("mean", INPUTS.mean((2, 3), keepdim=True)),
        ("blur", blurred()),
        (0.7, 0.7),
    ],
)
def test_baselines(linear, baselines, expected):
    explanation = explain_image(
        linear, PHOTOGRAPH, PREPROCESS, target=0, grid=4, baselines=baselines
    )
    torch.testing.assert_close(explanation.values, patch_sums(linear[1].weight[0], expected))


def test_background_and_a_mask_go_to_explain(linear):
    background, mask = torch.randn(3, 3, 24, 24), patch_mask(INPUTS, 4).numpy() * 7
    explanation = explain_image(
        linear, PHOTOGRAPH, PREPROCESS, target=0, feature_mask=mask, background=background
    )
    expected = patch_sums(linear[1].weight[0], background.mean(0))
    torch.testing.assert_close(explanation.shapley, expected)


def hugging_face(**options):
    return transformers.ViTImageProcessor(size={"height": 24, "width": 24}, **options)


TO_FLOAT = v2.ToDtype(torch.float32, scale=True)
PIPELINES = {
    "torchvision": (PHOTOGRAPH, PREPROCESS),
    "version 2": (PHOTOGRAPH, v2.Compose([v2.ToImage(), v2.CenterCrop(24), TO_FLOAT, NORMALISE])),
    "blue first": (PHOTOGRAPH, lambda image: 255 * PREPROCESS(image).flip(0)),
    "a uint8 tensor": (torch.tensor(CROP).permute(2, 0, 1), v2.Compose([TO_FLOAT, NORMALISE])),
    "a float tensor": (torch.tensor(CROP).permute(2, 0, 1) / 255, NORMALISE),
    "transformers": (CROP, hugging_face()),
    "not rescaled": (CROP, hugging_face(rescale_factor=1.0, do_normalize=False)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_image_is_the_crop_that_the_model_saw(linear, name):
    explanation = explain_image(linear, *PIPELINES[name], grid=2)
    np.testing.assert_array_equal(explanation.image, CROP)


@pytest.mark.skipif(
    version("transformers").startswith("4."), reason="it takes 1 or 3 rows of pixels for channels"
)
@pytest.mark.parametrize("size", [(1, 1), (3, 1), (1, 3), (5, 3)])
def test_tiny_photographs_keep_their_colour(linear, size):
    image = Image.new("RGB", size, (200, 100, 0))
    explanation = explain_image(linear, image, hugging_face(), grid=1)
    assert (explanation.image == torch.tensor([200, 100, 0])).all()


def test_a_grey_model_with_one_logit():
    model = nn.Sequential(nn.Conv2d(1, 1, (32, 48)), nn.Flatten()).eval()
    explanation = explain_image(model, PHOTOGRAPH, transforms.ToTensor(), grid=2, outputs="logits")
    np.testing.assert_array_equal(explanation.image[..., 1], PHOTOGRAPH.convert("L"))
    assert explanation.probability == pytest.approx(explanation.output.sigmoid().item())


def test_coarse_walks_come_with_shapley_values_that_add_up(network):
    options = {"grid": 8, "seed": 1, "estimator": "gradient"}
    explanation = explain_image(network, PHOTOGRAPH, PREPROCESS, **options)
    # Stride 3. The two Shapley walks find their first step and the whole image known.
    assert explanation.n_evaluations == (66 + 8 * 21) + (1 + 2 * 62)
    change = explanation.output - explanation.baseline_output
    torch.testing.assert_close(explanation.shapley.sum(1), change)
    alone = explain_image(network, PHOTOGRAPH, PREPROCESS, **options, shapley_samples=0)
    assert alone.shapley is None and alone.n_evaluations < explanation.n_evaluations
    assert torch.equal(alone.values, explanation.values)


@pytest.mark.parametrize(
    "options",
    [{"estimator": "gradient", "stride": 1}, {"estimator": "flips"}, {"estimator": "difference"}],
)
def test_single_steps_equal_the_class(network, options):
    options = {"n_samples": 3, "seed": 0, "target": 2, **options}
    explanation = explain_image(network, PHOTOGRAPH, PREPROCESS, grid=5, **options)
    method = AggregatedPositiveInteractions(network)
    expected = method.explain(
        INPUTS, feature_mask=patch_mask(INPUTS, 5), direction="auto", **options
    )
    torch.testing.assert_close(explanation.values, expected.values)
    torch.testing.assert_close(explanation.shapley, expected.shapley)


def test_shapley_values_of_superpixels_add_up(network):
    explanation = explain_image(network, PHOTOGRAPH, PREPROCESS, rule="shapley", superpixels=16)
    assert explanation.rule == "shapley" and explanation.feature_names[1] == "superpixel 1"
    change = explanation.output - explanation.baseline_output
    torch.testing.assert_close(explanation.values.sum(1), change)


def test_half_precision_serves_gradients_only(network):
    half = fast_copy(network, INPUTS, dtype=torch.bfloat16)
    full, mixed = (
        explain_image(
            network, PHOTOGRAPH, PREPROCESS, grid=6, stride=2, gradient_model=model, seed=0
        )
        for model in (None, half)
    )
    torch.testing.assert_close(mixed.solo, full.solo)
    torch.testing.assert_close(mixed.shapley, full.shapley)
    assert 0 < (mixed.values - full.values).norm() < 0.2 * full.values.norm()


def test_a_model_in_training_mode_is_refused_unchanged(network):
    with pytest.raises(ValueError, match=r"\.eval\(\)"):
        explain_image(network.train(), PHOTOGRAPH, PREPROCESS)
    assert network[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "crane"}, r"several classes: 1 \(crane\), 2"),
        ({"target": "taby"}, r"nearest are 0 \(tabby"),
        ({"target": 4}, "0 to 3"),
        ({"target": 1.5}, "index or label"),
        ({"target": "tabby cat", "against": 0}, "also the target"),
        ({"class_names": ["a"]}, "1 names, but the model has 4"),
        ({"class_names": dict(zip("abcd", range(4), strict=True))}, "map the indices"),
        ({"baselines": "noise"}, "blur"),
        ({"rule": "lime"}, "rule"),
        ({"preprocess": transforms.CenterCrop(24)}, "ToTensor"),
        ({"image": [PHOTOGRAPH]}, "one photograph"),
        ({"n_sample": 3}, "n_sample"),
    ],
)
def test_mistakes_are_named(linear, options, message):
    arguments = {"image": PHOTOGRAPH, "preprocess": PREPROCESS, "class_names": NAMES, **options}
    with pytest.raises((ValueError, TypeError), match=message):
        explain_image(linear, **arguments)
