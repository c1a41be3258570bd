import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers
from captum.attr import LayerDeepLift, LayerIntegratedGradients
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import chelsea
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

from captum_api import Explanation, compare, diagnostics, fast_copy
from captum_api.vision import ClassMap, class_map, prepare_image
from captum_api.vision._method import SMOOTHING
from captum_api.visualization import plot_bars, plot_image
from naive import close

PHOTOGRAPH = Image.fromarray(chelsea()).resize((32, 32))
PREPROCESS = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
INPUTS = PREPROCESS(PHOTOGRAPH)[None]


def network(bend=nn.Tanh, inplace=True):
    def stage(channels):
        return nn.Sequential(nn.Conv2d(channels, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace))

    head = nn.Sequential(nn.Flatten(), nn.Linear(32, 8), bend(), nn.Linear(8, 4))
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


def blended(layers):
    """The documented blend of some layers' credit, with SciPy's filter."""
    total = 0
    for values in map(torch.detach, layers):
        cells = values.sum(1) if values.ndim == 4 else values[:, 1:].sum(2).view(1, 4, 4)
        pixels = F.interpolate(cells[None], 32, mode="bilinear")[0, 0].numpy()
        smooth, weights = (
            gaussian_filter(a, 32 * SMOOTHING, mode="constant") for a in (pixels, pixels * 0 + 1)
        )
        total += smooth / weights / np.sqrt(np.mean((smooth / weights) ** 2))
    return torch.from_numpy(total).view(4, 8, 4, 8).mean((1, 3)).view(1, 16)


def by_paths(model, layers, target):
    for layer in layers:
        method = LayerIntegratedGradients(lambda x: getattr(y := model(x), "logits", y), layer)
        with class_token_held(model, layer):
            yield method.attribute(INPUTS, target=target, n_steps=100)


def by_soft_steps(model, target):
    def soften(_, args, output):
        (z,) = args
        gate = torch.sigmoid(2 * z / z.std((2, 3), correction=0, keepdim=True)).detach()
        return output.detach() + gate * (z - z.detach())

    for depth in (2, 3, 4):
        head, tail = model[:depth], copy.deepcopy(model[depth:])
        for stage in tail[:-1]:
            stage[2].register_forward_hook(soften)
        a = head(INPUTS)
        yield torch.autograd.grad(tail(a)[0, target], a)[0] * (a - head(0 * INPUTS))


@pytest.mark.parametrize("build", [network, transformer])
def test_paths_give_a_blend_of_layer_integrated_gradients(build):
    model = build()
    layers = model[1:4] if build is network else blocks(model)[2:5]
    found = class_map(model, PHOTOGRAPH, PREPROCESS, target=1, grid=4, n_samples=60)
    close(found.values, blended(by_paths(model, layers, 1)), 0.06)
    assert class_map(model, PHOTOGRAPH, PREPROCESS).estimator == found.estimator == "bisection"


@pytest.mark.filterwarnings("ignore:Setting forward")
@pytest.mark.parametrize("inplace", [False, True])
def test_a_network_of_relus_gives_a_blend_of_deeplift_and_soft_steps(inplace):
    model, tried = network(nn.Identity, False), network(nn.Identity, inplace)
    tried.load_state_dict(model.state_dict())
    found = class_map(tried, PHOTOGRAPH, PREPROCESS, target=1, grid=4)
    lifted = [LayerDeepLift(model, layer).attribute(INPUTS, target=1) for layer in model[1:4]]
    assert found.estimator == "secant"
    path = class_map(model, PHOTOGRAPH, PREPROCESS, target=1, grid=4, layers="1", n_samples=2)
    expected = blended([*lifted, *by_soft_steps(model, 1)]) + path.values
    close(found.values, expected * 3 / 7, 0.01)


def test_a_bend_that_no_secant_covers_is_noticed():
    model = network(nn.ReLU)
    assert class_map(model, PHOTOGRAPH, PREPROCESS, target=1).estimator == "secant"
    model[2][2] = nn.Softsign()
    assert class_map(model, PHOTOGRAPH, PREPROCESS, target=1).estimator == "bisection"


def test_few_points_find_a_steep_stretch_that_even_ones_miss():
    image = torch.zeros(1, 1, 8, 8)
    image[..., 0, 0] = image[..., 7, 7] = 1
    layer = nn.Conv2d(1, 1, 1, bias=False)
    nn.init.ones_(layer.weight)

    def forward(x):
        a = layer(x)[:, 0]
        return ((64 * (a[:, 0, 0] - 0.3)).clamp(0, 1) + 0.1 * a[:, 7, 7])[:, None]

    found = ClassMap(forward).attribute(image, target=0, n_samples=8)[0, 0]
    assert 5 < found[0, 0] / found[7, 7] < 20  # The true ratio is 10.


def test_the_model_is_left_as_it_was():
    model = network(nn.ReLU)

    def slopes():
        return torch.autograd.grad(model(x := INPUTS.clone().requires_grad_()).sum(), x)[0]

    before = slopes()
    assert class_map(model, PHOTOGRAPH, PREPROCESS).estimator == "secant"
    assert torch.equal(slopes(), before) and all(p.grad is None for p in model.parameters())
    assert not any(one._forward_hooks or one._backward_hooks for one in model.modules())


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


@pytest.mark.parametrize("bend", [nn.Tanh, nn.ReLU])
def test_opposite_questions_give_opposite_maps_whatever_the_seed(bend):
    model = network(bend)
    first, second = (
        class_map(model, PHOTOGRAPH, PREPROCESS, target=a, against=b, seed=a)
        for a, b in ((0, 1), (1, 0))
    )
    assert first.values.std() > 0.5 and not first.std_error.any()
    close(first.values, -second.values)


@pytest.mark.parametrize("bend", [nn.Tanh, nn.ReLU])
def test_a_batch_is_its_examples(bend):
    model, images = network(bend), torch.cat([INPUTS, INPUTS.flip(2)])
    method, scale = ClassMap(lambda x, s: model(x) * s), torch.tensor([[1.0], [-1.0]])
    together = method.attribute(images, 0.1, [2, 3], scale)
    for row in range(2):
        alone = ClassMap(model).attribute(images[row, None], 0.1, 2 + row)
        close(together[row], scale[row] * alone[0], 1e-3)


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
    for other, tolerance in zip(copies, (1e-3, 0.4, 1e-3), strict=True):
        found = class_map(other, PHOTOGRAPH, PREPROCESS, target=1, seed=0)
        close(found.values, expected, tolerance)


def test_the_first_blocks_of_a_transformer_do_not_run_for_each_sample():
    model, rows = transformer(), []
    blocks(model)[0].register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    ClassMap(model).attribute(INPUTS, target=0, n_samples=10)
    assert sum(rows) <= 4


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
