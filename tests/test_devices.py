"""Every estimator, task and picture on a pretend device gives what it gives on the CPU."""

import copy
import io
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import naive
from captum_api import (
    Explanation,
    LayerAggregatedPositiveInteractions,
    LayerInteractionShapleySampling,
    compare,
    diagnostics,
    importance,
    masks,
    metrics,
    strongest_pairs,
    tables,
    text,
    vision,
)
from captum_api import visualization as views
from captum_api.causal import DoShapley
from causal_examples import chain
from naive import API, SHAPLEY, close
from pretend_device import DEVICE, PretendDevice, move
from tiny_language_models import tiny as tiny_language_model
from tiny_text_models import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on_both(run, model, *tensors):
    """The results on the CPU and on the device."""
    expected, model = run(model, *tensors), copy.deepcopy(model)
    with PretendDevice():
        return expected, run(move(model), *(tensor.to(DEVICE) for tensor in tensors))


def same(expected, found):
    assert found.values.device == DEVICE
    with PretendDevice():
        close(found.values.cpu(), expected.values, 1e-3)
        close(found.to_attribution().cpu(), expected.to_attribution(), 1e-3)


def draw(*figures):
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=20)


def convolutional():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 36, 3)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.numpy(),
        np.asarray,
        lambda x: x.double(),
        lambda x: torch.ones(2, dtype=torch.float64).to(x.device),
        lambda x: torch.zeros(2, dtype=torch.float64, device=x.device),
    ],
)
def test_the_device_keeps_the_rules(mistake):
    with PretendDevice(), pytest.raises((RuntimeError, TypeError), match=r"device|float64"):
        mistake(torch.ones(2, device=DEVICE))


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (API, {"estimator": "exact", "pairs": True}),
        (API, {"estimator": "difference", "pairs": True, "sampler": "iid"}),
        (API, {"estimator": "gradient", "pairs": True}),
        (API, {"stride": 3, "baselines": np.ones(8)}),
        (API, {"background": torch.ones(3, 8).double(), "feature_mask": torch.arange(8) // 2}),
        (SHAPLEY, {"estimator": "surrogate", "n_samples": 5}),
        (API, {"estimator": "surrogate", "n_samples": 2, "pairs": True}),
        (SHAPLEY, {"estimator": "posterior", "n_samples": 5}),
        (SHAPLEY, {"estimator": "difference", "tolerance": 0.5}),
    ],
)
def test_estimators(cls, options):
    def run(model, x):
        return cls(model).explain(x, target=[0, 2], seed=0, **options)

    same(*on_both(run, naive.network(8, 3).float(), torch.randn(2, 8)))


def test_the_short_call_and_outputs_from_numpy():
    def run(model, x):
        return API(lambda x: model(x).cpu().double().numpy()).explain(x, 0, torch.arange(8) // 2)

    same(*on_both(run, naive.network(8, 3).float(), torch.randn(2, 8)))


def test_views_and_files(tmp_path):
    with PretendDevice():
        model, x = move(naive.network(6).float()), torch.randn(2, 6, device=DEVICE)
        found = API(model).explain(x, target=0, estimator="difference", n_samples=4, pairs=True)
        draw(views.plot_bars(found), views.plot_interactions(found))
        draw(views.plot_importance(importance(found)))
        assert "±" in repr(found) and len(found.to_frame()) == 12 and len(strongest_pairs(found))
        found.save(tmp_path / "file")
        close(Explanation.load(tmp_path / "file").values, found.values.cpu(), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"grid": 4, "baselines": "blur"},
        {"grid": 2, "baselines": "black", "pairs": True},
        {"superpixels": 4, "baselines": "mean", "rule": "shapley"},
        {"feature_mask": np.arange(8.0) // 2},
    ],
)
def test_photographs(options):
    photograph = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype="u1"))

    def run(model):
        found = vision.explain_image(model, photograph, transforms.ToTensor(), seed=0, **options)
        draw(views.plot_partners(found) if "pairs" in options else views.plot_image(found))
        return found

    same(*on_both(run, convolutional()))


@pytest.mark.parametrize("options", [{"grid": 4}, {"superpixels": 4, "baselines": "blur"}])
def test_class_maps(options):
    photograph = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype="u1"))

    def run(model):
        found = vision.class_map(model, photograph, transforms.ToTensor(), seed=0, **options)
        draw(views.plot_image(found))
        return found

    same(*on_both(run, convolutional()))


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (LayerAggregatedPositiveInteractions, {"estimator": "gradient", "baselines": 0.5}),
        (LayerInteractionShapleySampling, {"background": torch.ones(2, 3, 8, 8)}),
    ],
)
def test_layers(cls, options):
    def run(model, x):
        channels = torch.arange(4).view(1, 4, 1, 1)
        return cls(model, model[1]).explain(x, target=1, layer_mask=channels, seed=0, **options)

    same(*on_both(run, convolutional(), torch.randn(2, 3, 8, 8)))


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"baselines": torch.zeros(16)}])
def test_texts(options):
    model, tokenizer = tiny("bert")

    def run(model):
        found = text.explain_text(model, tokenizer, "the film was good", seed=0, **options)
        assert "film" in views.text_html(found, top=0.5) and views.text_record(found).raw_input_ids
        return found

    same(*on_both(run, model))


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.cpu().double().numpy()])
def test_tables(convert):
    def run(model, x):
        return tables.explain_table(model, convert(x[:2]), convert(x[2:]), target=0).values

    close(*on_both(run, naive.network(4, 2).float(), torch.randn(5, 4)), 1e-3)


def test_signals():
    def run(model, x):
        found = API(model).explain(x, target=0, feature_mask=masks.patch_mask(x, 3))[1]
        draw(views.plot_signal(found, x[1]))
        assert found.to_shap().shape == (1, 3)
        return found

    same(*on_both(run, nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), torch.randn(2, 2, 6)))


def test_causal_graphs():
    def run(model, x):
        method = DoShapley(chain(), model, reads=["b", "y"], target=0)
        found = method.explain(x, n_draws=20, seed=0)
        draw(views.plot_graph(chain().graph, found))
        return found

    same(*on_both(run, naive.network(2, 2).float(), torch.randn(1, 3)))


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_answers(name, monkeypatch):
    model, tokenizer = tiny_language_model(name)
    monkeypatch.setattr(torch, "Event", mock.Mock())  # `generate` waits for the device with it.

    def run(model):
        options = {"answer": "ok. so.", "spans": "sentences", "screen": 3}
        found = text.explain_answer(model, tokenizer, "why?", list("abcd"), **options)
        assert "why?" in views.answer_html(found)
        return found.values

    close(*on_both(run, model), 1e-3)


def test_parts():
    def run(model):
        def score(texts):
            return model(torch.tensor([[len(t) / 9] for t in texts]).to(model[0].weight))

        return text.explain_parts(score, "the film was good").values

    close(*on_both(run, nn.Sequential(nn.Linear(1, 1), nn.Tanh())), 1e-3)


def test_metrics_and_studies():
    def run(model, x):
        game = {"feature_mask": masks.patch_mask(x, 2), "target": 1}
        found = SHAPLEY(model).attribute(x, **game)
        curve = metrics.insertion(model, x, found, **game)
        count = metrics.features_to_match(model, x, found, feature_mask=game["feature_mask"])
        comparison = compare(model, x, methods=["API", "Shapley", "Approx. SV"], **game)
        draw(views.plot_curves(curve), comparison.plot_maps(), comparison.plot_curves())
        report = diagnostics.check(API, model, x, **game, stages=1, estimator="gradient")
        numbers = curve.auc, curve.at(0.3), count, comparison.scores["API"][0], report.repeat
        return torch.cat([number.cpu().float() for number in numbers])

    close(*on_both(run, convolutional(), torch.randn(1, 3, 8, 8)), 1e-3)
