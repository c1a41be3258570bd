"""Models that are not softmax classifiers of three colours."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torchvision import transforms

from captum_api import compare
from captum_api.vision import class_map, explain_image, prepare_image
from captum_api.visualization import plot_image
from naive import close

IMAGE = torch.full((3, 8, 8), 0.5)


def giving(outputs, *after, channels=3):
    """A linear model with these outputs on a grey image, and 0 on a black one."""
    layer = nn.Linear(channels * 64, len(outputs), bias=False)
    layer.weight.data = torch.tensor(outputs)[:, None].repeat(1, channels * 64) / (channels * 32)
    return nn.Sequential(nn.Flatten(), layer, *after).eval()


def explain(model, image=IMAGE, **options):
    return explain_image(model, image, lambda x: x, **{"grid": 2, **options})


@pytest.mark.parametrize(
    ("last", "expected"),
    [(nn.Softmax(1), 0.8438), (nn.LogSoftmax(1), 0.8438), (nn.Sigmoid(), 0.9526)],
)
def test_a_model_s_own_probability_is_kept(last, expected):
    assert explain(giving([3.0, 1, 0], last)).probability == pytest.approx(expected, abs=1e-4)


def test_small_logits_are_not_taken_for_probabilities():
    assert explain(giving([0.9, 0.4])).probability == pytest.approx(0.6225, abs=1e-4)


@pytest.mark.parametrize(
    ("logit", "options", "name", "output", "probability"),
    [
        (-4.0, {}, "healthy", 4, 0.982),
        (4.0, {}, "ill", 4, 0.982),
        (-4.0, {"target": "ill"}, "ill", -4, 0.018),
        (-4.0, {"against": "ill"}, "healthy against ill", 4, 0.982),
        (-4.0, {"class_names": ["ill"], "outputs": "logits"}, "not ill", 4, 0.982),
        (-4.0, {"class_names": ["ill"], "outputs": "logits", "target": 0}, "ill", -4, 0.018),
    ],
)
def test_one_logit_decides_between_two_classes(logit, options, name, output, probability):
    found = explain(giving([logit]), **{"class_names": ["healthy", "ill"], **options})
    assert (found.target_name, found.probability) == (name, pytest.approx(probability, abs=1e-3))
    close(found.output, [output])
    close(found.values, [[output / 4] * 4])


@pytest.mark.parametrize("options", [{}, {"class_names": ["age"]}, {"outputs": "scores"}])
@pytest.mark.parametrize("after", [[], [nn.Flatten(0)]])
def test_a_lone_output_is_explained_as_it_is(options, after):
    found = explain(giving([-1.0], *after), **options)
    assert found.probability is None and not found.target_name.startswith("not")
    close(found.output, [-1])
    close(found.values, [[-0.25] * 4])


def test_a_regression_that_ends_in_a_sigmoid_is_not_turned():
    close(explain(giving([-1.0], nn.Sigmoid())).output, [0.2689], 1e-4)


def test_an_output_without_columns_has_a_class_map():
    column = nn.Sequential(nn.Conv2d(3, 1, 3), nn.Tanh(), nn.Flatten(), nn.Linear(36, 1))
    flat, expected = (
        class_map(model, torch.ones(3, 8, 8), lambda x: x, outputs="scores", seed=0).values
        for model in (nn.Sequential(*column, nn.Flatten(0)), column)
    )
    assert expected.any()
    close(flat, expected)


@pytest.mark.parametrize("grid", [2, 8])
def test_patches_speak_against_a_class_whose_logit_falls(grid):
    lowered = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    lowered[2].weight.data = torch.tensor([[1.0] * 3, [-1.0] * 3])
    image = torch.zeros(3, 8, 8)
    image[:, 0, 0] = image[:, -1, -1] = 1  # Each lowers the logit by 3, and both by no more.
    found = explain(lowered, image, target=1, grid=grid, seed=0)
    assert found.direction.tolist() == [-1]
    assert (found.values[0, [0, -1]] < -1.5).all()  # API is −3, and the Shapley value −1.5.
    close(found.values[0, 1:-1], torch.zeros(grid**2 - 2))


def test_one_probability_decides_between_two_classes():
    found = explain(giving([-4.0], nn.Sigmoid()), class_names=["healthy", "ill"])
    assert found.target_name == "healthy"
    assert [found.probability, float(found.output)] == pytest.approx([0.982] * 2, abs=1e-3)


def test_a_comparison_reads_one_logit_s_probability():
    prepared = prepare_image(giving([-4.0]), IMAGE, lambda x: x, class_names=["a", "b"], grid=2)
    curve = compare(prepared.forward, **prepared.arguments, methods=["API"]).curves["insertion"]
    close(curve["API"].outputs[0, [0, -1]], [0.5, 0.982], 1e-3)


@pytest.mark.parametrize("config", [{"num_labels": 1}, {"problem_type": "regression"}])
def test_a_regression_has_no_probability(config):
    sizes = {"depths": [1], "hidden_sizes": [8], "embedding_size": 4}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, **config))
    found = explain(model.eval())
    assert found.probability is None and "probability" not in plot_image(found).get_suptitle()


def test_eleven_channels():
    image = torch.full((11, 8, 8), 0.5)
    found = explain(giving([8.0, 0], channels=11), image)
    close(found.values, [[2] * 4])
    assert found.image.shape == (8, 8, 3) and len(plot_image(found, image).axes) == 3


def test_channels_last_is_refused():
    with pytest.raises(ValueError, match="channels first"):
        explain(giving([1.0, 0]), IMAGE.permute(1, 2, 0))


BANDS = np.random.default_rng(0).integers(0, 256, (8, 8, 5), dtype=np.uint8)
RESIZED = transforms.Compose([transforms.Resize(8), transforms.ToTensor()])


@pytest.mark.parametrize(
    ("array", "preprocess"),
    [
        (BANDS[..., :4], transforms.ToTensor()),
        (BANDS[..., :4], RESIZED),
        (BANDS[..., 0], transforms.ToTensor()),
        (BANDS[..., :1], RESIZED),
        (BANDS[..., :2].astype(int), transforms.ToTensor()),
        (BANDS.astype(np.float32), lambda x: x / 255),
    ],
)
def test_an_array_s_channels_reach_the_model(array, preprocess):
    expected = torch.tensor(np.atleast_3d(array)).permute(2, 0, 1)[None] / 255
    model = giving([1.0, 0], channels=expected.shape[1])
    close(prepare_image(model, array, preprocess).arguments["inputs"], expected)


def test_a_model_of_three_colours_gets_them_from_any_picture():
    opaque = np.dstack([BANDS[..., :3], np.full((8, 8), 255, np.uint8)])
    for array, seen in ((opaque, BANDS[..., :3]), (BANDS[..., 0], BANDS[..., [0, 0, 0]])):
        assert np.array_equal(prepare_image(giving([1.0, 0]), array, RESIZED).image, seen)
    with pytest.raises(ValueError, match=r"(?s)shape \(8, 8, 5\) does not reach.*as an array"):
        prepare_image(giving([1.0, 0]), BANDS, transforms.ToTensor())


def test_a_normalised_tensor_is_shown_and_has_no_black():
    pixels, normalise = torch.linspace(0, 1, 192).view(3, 8, 8), transforms.Normalize(0.45, 0.22)
    shown = explain(giving([1.0, 0]), normalise(pixels)).image
    close(shown.permute(2, 0, 1) / 255, pixels, 0.01)
    with pytest.raises(ValueError, match="with the normalisation as preprocess"):
        explain(giving([1.0, 0]), normalise(pixels), baselines="black")
    found = explain_image(giving([1.0, 0]), pixels, normalise, grid=2, baselines="black")
    close(found.baseline_output, [2 * -0.45 / 0.22], 1e-4)


def test_a_segmentation_is_explained_once_it_is_wrapped():
    class Region(nn.Module):
        def forward(self, scores):
            return scores[:, :, :4, :4].mean((2, 3))

    model = nn.Conv2d(3, 2, 1)
    with pytest.raises(ValueError, match=r"Pass score=.*mean over a region"):
        class_map(model, IMAGE, lambda x: x)
    found = class_map(nn.Sequential(model, Region()), IMAGE, lambda x: x, grid=2)
    assert found.values.abs().argmax() == 0


def test_a_model_in_bfloat16_gets_the_values_of_its_weights():
    close(explain(giving([3.0, 1]).bfloat16(), grid=8).values, torch.full((1, 64), 3 / 64))


def test_a_processor_that_cuts_patches_is_named():
    processor = transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=4)
    with pytest.raises(ValueError, match=r"sequence of patches.*spatial_shapes"):
        explain_image(giving([1.0, 0]), IMAGE.permute(1, 2, 0).numpy(), processor)


@pytest.mark.parametrize("grid", [4, 9])
def test_pairs_come_from_forward_passes(grid):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(8), giving([1.0, 0])).eval()
    found = explain(model, torch.rand(3, 16, 16), grid=grid, pairs=True, n_samples=2)
    assert found.estimator != "gradient" and found.positive_pairs.abs().max() < 1e-4
