from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers
from captum.attr import LayerIntegratedGradients
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import chelsea
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

from captum_api import Explanation, compare, diagnostics, fast_copy
from captum_api.masks import patch_mask
from captum_api.vision import ClassMap, class_map, prepare_image
from captum_api.vision._class_map import SMOOTHING
from captum_api.visualization import plot_bars, plot_image
from naive import close

PHOTOGRAPH = Image.fromarray(chelsea()).resize((32, 32))
PREPROCESS = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
INPUTS = PREPROCESS(PHOTOGRAPH)[None]


def network():
    def stage(channels):
        return nn.Sequential(nn.Conv2d(channels, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(True))

    head = nn.Sequential(nn.Flatten(), nn.Linear(32, 8), nn.Tanh(), nn.Linear(8, 4))
    model = nn.Sequential(stage(3), stage(8), stage(8), stage(8), head).eval()
    for weight in model.parameters():
        if weight.ndim > 1:
            nn.init.kaiming_normal_(weight)
    return model


def transformer():
    sizes = {"hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_hidden_layers=6, **sizes)
    return transformers.ViTForImageClassification(config).eval()


def blocks(model):
    return next(module for module in model.modules() if isinstance(module, nn.ModuleList))


@contextmanager
def class_token_held(model, layer):
    """The block after `layer` gets the photograph's class token, whatever `layer` returns."""
    if isinstance(model, nn.Sequential):
        yield
        return
    depth = list(blocks(model)).index(layer) + 1
    token = model(INPUTS, output_hidden_states=True).hidden_states[depth][:, :1].detach()

    def hold(_, args):
        return torch.cat([token.expand(len(args[0]), 1, -1), args[0][:, 1:]], 1), *args[1:]

    with blocks(model)[depth].register_forward_pre_hook(hold):
        yield


def by_captum(model, layers, target):
    """The documented recipe, from Captum's Integrated Gradients and SciPy's filter."""
    total = 0
    for layer in layers:
        method = LayerIntegratedGradients(lambda x: getattr(y := model(x), "logits", y), layer)
        with class_token_held(model, layer):
            values = method.attribute(INPUTS, target=target, n_steps=50).detach()
        cells = values.sum(1) if values.ndim == 4 else values[:, 1:].sum(2).view(1, 4, 4)
        pixels = F.interpolate(cells[None], 32, mode="bilinear")[0, 0].numpy()
        smooth, weights = (
            gaussian_filter(a, 32 * SMOOTHING, mode="constant") for a in (pixels, pixels * 0 + 1)
        )
        total += smooth / weights / np.sqrt(np.mean((smooth / weights) ** 2))
    return torch.from_numpy(total).view(4, 8, 4, 8).mean((1, 3)).view(1, 16)


@pytest.mark.parametrize("build", [network, transformer])
def test_the_map_is_a_blend_of_layer_integrated_gradients(build):
    model = build()
    layers = model[1:4] if build is network else blocks(model)[2:5]
    found = class_map(model, PHOTOGRAPH, PREPROCESS, target=1, grid=4, n_samples=1000)
    close(found.values, by_captum(model, layers, 1), 0.03)


def test_the_explanation_is_whole(tmp_path):
    model, names = network(), ["cat", "dog", "fox", "owl"]
    found = class_map(model, PHOTOGRAPH, PREPROCESS, class_names=names, target="fox", against=0)
    logits, at_zero = model(torch.cat([INPUTS, 0 * INPUTS])).detach()
    assert (found.rule, found.target, found.target_name) == ("class", 2, "fox against cat")
    assert found.probability == pytest.approx(logits.softmax(0)[2].item(), abs=1e-6)
    close(found.output, logits[2:3] - logits[0])
    close(found.baseline_output, at_zero[2:3] - at_zero[0])
    assert found.values.shape == (1, 196) and found.feature_names[15] == "row 1, column 1"
    found.save(tmp_path / "map.safetensors")
    loaded = Explanation.load(tmp_path / "map.safetensors")
    assert torch.equal(loaded.values, found.values) and np.array_equal(loaded.image, PHOTOGRAPH)
    assert [panel.get_title() for panel in plot_image(loaded).axes][1:] == ["Class map"]
    assert "Class map" in plot_bars(loaded).axes[0].get_xlabel()


def test_opposite_questions_give_opposite_maps():
    model = network()
    first, second = (
        class_map(model, PHOTOGRAPH, PREPROCESS, target=a, against=b, seed=3).values
        for a, b in ((0, 1), (1, 0))
    )
    assert first.std() > 0.5
    close(first, -second)


def test_the_error_covers_the_truth_and_is_not_vast():
    method, mask = ClassMap(network()), patch_mask(INPUTS, 4)
    truth = method.explain(INPUTS, 0, 1, feature_mask=mask, n_samples=400).values
    runs = [method.explain(INPUTS, 0, 1, feature_mask=mask, seed=seed) for seed in range(12)]
    ratios = torch.cat([(run.values - truth).abs() / run.std_error for run in runs])
    assert (ratios < 2).float().mean() > 0.9 and ratios.mean() > 0.15
    assert method.explain(INPUTS, 0, 1, n_samples=1).std_error.isnan().all()


def test_a_batch_is_its_examples_and_seeds_repeat():
    model, images = network(), torch.cat([INPUTS, INPUTS.flip(2)])
    method, scale = ClassMap(lambda x, s: model(x) * s), torch.tensor([[1.0], [-1.0]])
    torch.manual_seed(5)
    together = method.attribute(images, 0.1, [2, 3], scale)
    for row in range(2):
        torch.manual_seed(5)
        alone = ClassMap(model).attribute(images[row, None], 0.1, 2 + row, perturbations_per_eval=1)
        close(together[row], scale[row] * alone[0], 1e-4)


def test_a_model_that_mixes_its_batch_gets_one_point_at_a_time():
    model = network()
    mixed = ClassMap(lambda x: (y := model(x)) / len(y)).attribute(INPUTS, target=0, seed=0)
    close(mixed, ClassMap(model).attribute(INPUTS, target=0, seed=0), 1e-4)


def test_baselines_and_regions():
    model = network()
    arguments = model, PHOTOGRAPH, PREPROCESS
    heat = ClassMap(model).attribute(INPUTS, -2, 1, seed=0)[0, 0]
    regions = class_map(*arguments, target=1, baselines="black", superpixels=6, seed=0)
    mask = regions.feature_mask[0][0, 0]
    close(regions.values[0], torch.stack([heat[mask == i].mean() for i in regions.feature_ids]))
    assert not class_map(*arguments, baselines=INPUTS).values.any()
    left = (torch.arange(32) < 16).long() - 1
    assert class_map(*arguments, feature_mask=left).baseline_output != regions.baseline_output


def test_copies_and_other_precisions_give_the_same_map():
    model = network()
    with torch.inference_mode():
        expected = class_map(model, PHOTOGRAPH, PREPROCESS, target=1, seed=0).values
    copies = (
        fast_copy(model, INPUTS),
        fast_copy(model, INPUTS, dtype=torch.bfloat16),
        model.double(),
    )
    for copy, tolerance in zip(copies, (1e-3, 0.4, 1e-3), strict=True):
        found = class_map(copy, PHOTOGRAPH, PREPROCESS, target=1, seed=0)
        close(found.values, expected, tolerance)


def test_the_first_blocks_of_a_transformer_do_not_run_for_each_sample():
    model, rows = transformer(), []
    blocks(model)[0].register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    ClassMap(model).attribute(INPUTS, target=0, n_samples=50)
    assert sum(rows) <= 7


def test_check_and_compare_run_it():
    prepared = prepare_image(network(), PHOTOGRAPH, PREPROCESS, grid=8)
    for method in (ClassMap, ClassMap(prepared.forward, ["1", "2"])):
        report = diagnostics.check(method, prepared.forward, **prepared.arguments)
        assert report.repeat > 0.9 and report.randomized[1.0] < 0.7
    methods = {"Class map": ClassMap}
    table = compare(prepared.forward, **prepared.arguments, methods=methods, logits=True).table
    assert table.loc["Class map", "insertion_area"] > table.loc["Random", "insertion_area"]


def test_backups_are_checked_on_the_patches():
    model = nn.Sequential(nn.Conv2d(3, 1, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    nn.init.ones_(model[0].weight)
    image = torch.zeros(3, 16, 16)
    image[:, :4, :4] = image[:, 8:12, 12:] = 1
    found = class_map(model, image, lambda x: x, grid=4, backups=True)
    assert found.backup_groups == [[[0, 11]]] and not found.leave_one_out.any()
