from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from captum.attr import (
    DeepLift,
    FeatureAblation,
    IntegratedGradients,
    LayerGradCam,
    NoiseTunnel,
    Occlusion,
    Saliency,
)
from captum.metrics import infidelity
from torch import nn
from torch.testing import assert_close

from captum_api import InteractionShapleySampling, compare, metrics
from captum_api.comparison import METHODS, Method
from captum_api.comparison._judge import PERTURBATIONS, Judge
from captum_api.masks import patch_mask

WEIGHTS = torch.tensor([1.0, 4, -2, 3, 0.5, 7, -1, 2, 5, 6])
ONES = torch.ones(1, 10)


def linear(x):
    return x @ WEIGHTS


def small_cnn():
    layers = OrderedDict(first=nn.Conv2d(3, 4, 3, padding=1), hidden=nn.ReLU(), flat=nn.Flatten())
    return nn.Sequential(layers).append(nn.Linear(4 * 12 * 12, 3)).eval()


@pytest.fixture(scope="module")
def on_images():
    torch.manual_seed(0)
    model, images = small_cnn(), torch.randn(2, 3, 12, 12)
    mask = patch_mask(images, 4)
    return model, images, mask, compare(model, images, feature_mask=mask, n_samples=2)


def test_on_a_linear_model_every_method_is_right_and_the_control_is_not():
    result = compare(linear, ONES)
    table = result.table
    assert list(table.index) == [*METHODS, "Random"]
    for name in METHODS:
        assert_close(result.scores[name], WEIGHTS[None].double(), atol=1e-2, rtol=0)
        assert (table.insertion[name], table.deletion[name]) == pytest.approx((18, 28))
        assert table.infidelity[name] == pytest.approx(0, abs=1e-3)
    assert table.insertion_area["Random"] < table.insertion_area["API"]
    assert table.scaled_infidelity["Random"] > 1
    assert table.evaluations["IntegratedGradients"] == 50
    assert "features_to_match" not in table


def test_all_methods_get_the_same_features_whatever_the_mask():
    def model(a, b, scale):
        return scale * (a @ torch.tensor([1.0, 2, 4]) + b @ torch.tensor([8.0, 16])) * a[:, 2]

    inputs = (torch.ones(2, 3), torch.ones(2, 2))
    masks = (torch.tensor([[5, 10**9, -1], [5, 5, -1]]), torch.tensor([[5, 7]]))
    result = compare(model, inputs, 0.5, None, torch.tensor([2.0, 4.0]), masks)
    for name in METHODS:
        expected = torch.tensor([[9.0, 16, 2], [22, 32, 0]]).double()
        assert_close(result.scores[name], expected, atol=0.05, rtol=0)
    assert result.to_attribution("API")[1].tolist() == [[9, 16], [22, 32]]


def test_the_table_holds_the_public_metrics(on_images):
    model, images, mask, result = on_images
    target = model(images).argmax(1)
    probabilities = nn.Sequential(model, nn.Softmax(1))
    assert list(result.scores) == [*METHODS, "Random", "Centre"]
    for name in ("API", "KernelShap", "Centre"):
        shared = {
            "inputs": images,
            "attributions": result.to_attribution(name),
            "feature_mask": mask,
        }
        expected = {
            "insertion": metrics.insertion(model, **shared, target=target).at(0.3),
            "deletion": metrics.deletion(model, **shared, target=target, order="least").at(0.3),
            "insertion_area": metrics.insertion(probabilities, **shared, target=target).auc,
            "deletion_area": metrics.deletion(probabilities, **shared, target=target).auc,
            "features_to_match": metrics.features_to_match(model, **shared),
        }
        for column, values in expected.items():
            found = result.to_frame().loc[name, column].tolist()
            assert found == pytest.approx(values.tolist(), abs=1e-5)


def test_infidelity_is_captums_with_each_value_divided_by_its_features_size():
    model, x = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2)), torch.randn(2, 6)
    mask = torch.tensor([0, 0, 0, 1, 2, 2])
    result = compare(model, x, target=1, feature_mask=mask, methods=["Shapley"])
    removed = Judge(result._study, None, seed=0)._removed.transpose(0, 1).flatten(0, 1)
    removed = removed[:, mask].float()
    divided = result.to_attribution("Shapley") / mask.bincount()[mask]
    for column, normalize in (("infidelity", False), ("scaled_infidelity", True)):
        expected = infidelity(
            model,
            lambda x: (removed, x * (1 - removed)),
            x,
            divided,
            target=1,
            n_perturb_samples=PERTURBATIONS,
            normalize=normalize,
        )
        found = result.to_frame().loc["Shapley", column].tolist()
        assert found == pytest.approx(expected.tolist(), abs=1e-6)


def test_the_shared_run_gives_what_separate_runs_give(on_images):
    model, images, mask, _ = on_images
    result = compare(
        model, images, feature_mask=mask, methods=METHODS[:3], n_samples=2, estimator="gradient"
    )
    options = {"target": model(images).argmax(1), "feature_mask": mask, "n_samples": 2, "seed": 0}
    for name, estimator in (("Shapley", "difference"), ("Approx. SV", "gradient")):
        alone = InteractionShapleySampling(model).explain(images, estimator=estimator, **options)
        assert_close(result.scores[name].float(), alone.values)
    assert "API, Shapley, Approx. SV come from one run" in str(result)
    assert "API: These values are the paper's estimate" in result.plot_curves().get_supxlabel()


def test_the_default_api_row_rests_on_forward_passes():
    def both(x):  # Its slopes are 0 wherever either feature is absent.
        return 2 * (x[:, 0, 0] + x[:, 1, 0] - 1.5).relu()

    mask = torch.arange(12)[None, :, None]
    result = compare(both, torch.ones(1, 12, 22), feature_mask=mask, methods="API", n_samples=64)
    assert result.scores["API"][0].tolist() == pytest.approx([0.5] * 2 + [0] * 10, abs=0.2)
    assert "slopes" not in str(result)


@pytest.mark.parametrize(("direction", "value"), [("up", -0.5), ("down", -1), ("auto", -1)])
def test_the_api_row_shows_the_side_that_was_asked_for(direction, value):
    result = compare(lambda x: -x.amax(1), torch.ones(1, 2), methods="API", direction=direction)
    assert result.scores["API"].tolist() == [[value] * 2]
    assert f"API: Direction {'up' if direction == 'up' else 'down'}" in str(result)


def test_the_centre_control_ranks_the_middle_first(on_images):
    scores = on_images[3].scores["Centre"][0]
    assert set(scores.topk(4).indices.tolist()) == {5, 6, 9, 10}
    assert len(scores.unique()) == 3


@pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
def test_any_captum_method_can_join_and_the_model_is_left_alone():
    model, image = small_cnn(), torch.randn(1, 3, 12, 12)
    mask = patch_mask(image, 3)
    window = {"sliding_window_shapes": (3, 4, 4), "strides": (3, 4, 4)}
    methods = {
        "ablation": FeatureAblation(model),
        "occlusion": Method(Occlusion, reduce="mean", **window),
        "deeplift": DeepLift,
        "tunnel": Method(lambda f: NoiseTunnel(FeatureAblation(f)), stdevs=0.0, nt_samples=1),
        "cam": lambda f: LayerGradCam(f, f.hidden),
    }
    result = compare(model, image, target=np.int64(1), feature_mask=mask, methods=methods)
    assert_close(result.scores["ablation"], result.scores["occlusion"], atol=1e-6, rtol=0)
    assert_close(result.scores["ablation"], result.scores["tunnel"], atol=1e-6, rtol=0)
    change = (model(image) - model(image * 0))[0, 1]
    assert_close(result.scores["deeplift"].sum().float(), change)
    assert result.table.evaluations["ablation"] == 10
    assert not image.requires_grad and all(p.grad is None for p in model.parameters())


def test_a_seed_fixes_the_result_and_spares_the_global_generator():
    def run(seed):
        return compare(lambda x: linear(x).sin(), ONES, seed=seed, n_samples=2).scores

    state = torch.get_rng_state()
    first, again, other = run(1), run(1), run(2)
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not torch.equal(first["KernelShap"], other["KernelShap"])


def test_methods_that_need_a_gradient_are_left_out_for_tokens():
    embedding = nn.Embedding(9, 2)

    def model(ids):
        return SimpleNamespace(logits=embedding(ids).sum(1))

    result = compare(model, torch.tensor([[1, 5, 3, 8]]))
    assert set(METHODS) - set(result.scores) == {"Approx. SV", "IntegratedGradients"}
    assert "IntegratedGradients is left out" in str(result)
    assert_close(result.scores["ShapleyValueSampling"], result.scores["API"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.Sigmoid()])
def test_probabilities_are_not_read_as_logits(ending):
    model = nn.Sequential(nn.Linear(10, 3), ending)
    assert "features_to_match" not in compare(model, ONES, methods="Shapley").table
    assert "features_to_match" in compare(model[0], ONES, methods="Shapley").table
    assert "features_to_match" not in compare(model[0], ONES, methods="API", logits=False).table


@pytest.mark.parametrize("x", [torch.ones(1, 1), torch.zeros(1, 3)])
def test_one_feature_or_no_effect_gives_finite_numbers(x):
    result = compare(lambda x: x.sum(1), x)
    assert np.isfinite(result.table.to_numpy()).all()
    result.plot_maps().canvas.draw()


def test_a_model_that_writes_into_its_input_under_inference_mode():
    x = torch.ones(1, 10)
    with torch.inference_mode():
        result = compare(lambda x: linear(x.mul_(2)), x.clone(), methods=METHODS[3:])
    for name in METHODS[3:]:
        assert_close(result.scores[name], 2 * WEIGHTS[None].double(), atol=1e-2, rtol=0)


def test_the_figures_show_each_methods_map_parts_and_curves(on_images):
    result = on_images[3]
    axes = np.reshape(result.plot_maps(example=1).axes, (4, 9))
    assert [ax.get_title() for ax in axes[0]] == ["input", *result.scores]
    scores = result.scores["API"][1]
    drawn = axes[0, 1].images[0].get_array()[::3, ::3].flatten()
    assert drawn.tolist() == pytest.approx((scores / scores.abs().max()).tolist(), abs=1e-6)
    kept = (axes[1, 1].images[0].get_array() != 0.5).any(-1)[::3, ::3].flatten()
    assert set(np.flatnonzero(kept)) == set(scores.topk(5).indices.tolist())
    assert [len(ax.lines) for ax in result.plot_curves().axes] == [8, 8, 8]
    with pytest.raises(ValueError, match="channels last"):
        result.plot_maps(np.zeros((3, 12, 12)), example=0)


def test_labels_stay_text_in_a_notebook():
    page = compare(linear, ONES, methods={"<b>mine</b>": Saliency})._repr_html_()
    assert "&lt;b&gt;mine" in page and "<b>" not in page


def returning(value):
    return {"mine": lambda model: SimpleNamespace(attribute=lambda inputs: value)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": returning(torch.ones(1, 9))}, r"mine: .* shape \(1, 9\)"),
        ({"methods": returning(ONES * torch.nan)}, "mine: .* NaN"),
        ({"methods": {"mine": ONES}}, "received Tensor"),
        ({"methods": ["Lime"]}, "Unknown method 'Lime'"),
        ({"methods": ["IntegratedGradients", IntegratedGradients]}, "Two rows"),
        ({"direction": "left"}, "direction"),
        ({"n_samples": 0}, "n_samples"),
        ({"logits": True}, "two classes"),
        ({"inputs": torch.ones(1, 3, 224, 224)}, "patch_mask"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(linear, **{"inputs": ONES, **options})
