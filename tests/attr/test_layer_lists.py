"""A list of layers is one game, whose values are those of activation patching by hand."""

from contextlib import ExitStack

import pytest
import torch
from torch import nn

import naive
from captum_api import AggregatedPositiveInteractions
from captum_api import LayerAggregatedPositiveInteractions as API
from captum_api import LayerInteractionShapleySampling as Shapley
from naive import close

MASKS = [torch.tensor([[0, 1, 1]]), torch.tensor([[2, -1, 3]]), torch.tensor([[3, 4, 0]])]


class Network(nn.Module):
    def __init__(self, kind="chain", width=3):
        super().__init__()
        self.kind = kind
        self.stem, self.head = nn.Linear(3, width), nn.Linear(width, 2)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.double().eval()

    def forward(self, x):
        x = start = self.stem(x)
        for layer in self.layers:
            new = torch.tanh(3 * layer(start if self.kind == "side by side" else x))
            x = new if self.kind == "chain" else x + new
        return self.head(x).tanh()


def rows(count, seed=0):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed)).double()


@torch.no_grad()
def activations(model, x):
    found = []
    with ExitStack() as hooks:
        for layer in model.layers:
            hooks.enter_context(layer.register_forward_hook(lambda m, a, out: found.append(out)))
        model(x)
    return found


def patched(model, x, gates, stand_ins):
    with ExitStack() as hooks:
        for layer, mask, base in zip(model.layers, MASKS, stand_ins, strict=True):
            gate = torch.cat([gates, gates.new_ones(1)])[mask]
            hook = lambda m, a, out, g=gate, b=base: g * out + (1 - g) * b  # noqa: E731
            hooks.enter_context(layer.register_forward_hook(hook))
        return model(x)[0, 1]


def by_hand(model, x, stand_ins):
    def v(present):
        gates = torch.tensor([float(i in present) for i in range(5)]).double()
        return patched(model, x, gates, stand_ins).item()

    return v


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("kind", ["chain", "residual", "side by side"])
def test_the_values_are_those_of_patching_by_hand(kind, order):
    model, x, baselines = Network(kind), rows(2), rows(2, seed=1)
    layers, masks = [model.layers[i] for i in order], [MASKS[i] for i in order]
    options = {"target": 1, "layer_mask": masks, "baselines": baselines}
    shapley, api = (method(model, layers).explain(x, **options) for method in (Shapley, API))
    for row in range(2):
        v = by_hand(model, x[[row]], activations(model, baselines[[row]]))
        solo, positive, _ = naive.parts(v, 5)
        close(shapley.values[row], naive.shapley(v, 5))
        close(api.values[row], solo + positive.sum(1))
    spread = Shapley(model, layers).attribute(x, **options)
    assert type(spread) is list
    for tensor, mask in zip(spread, masks, strict=True):
        close(tensor, shapley.values[:, mask[0]] * (mask >= 0))


def test_stand_ins_for_each_layer_and_a_background():
    model, x, background = Network("residual"), rows(1), rows(2, seed=1)
    method, stand_ins = Shapley(model, list(model.layers)), [0.5, rows(1, seed=2), None]
    found = method.explain(x, stand_ins, 1, layer_mask=MASKS)
    close(found.values[0], naive.shapley(by_hand(model, x, [*stand_ins[:2], 0]), 5))
    found = method.explain(x, target=1, layer_mask=MASKS, background=background)
    each = [naive.shapley(by_hand(model, x, activations(model, b[None])), 5) for b in background]
    close(found.values[0], sum(each) / 2)


def test_slopes_are_those_of_the_gates():
    model, x, baselines = Network("residual"), rows(1), rows(1, seed=1)
    stand_ins = activations(model, baselines)
    options = {"estimator": "gradient", "n_samples": 4, "seed": 0}
    found = API(model, list(model.layers)).explain(
        x, target=1, layer_mask=MASKS, baselines=baselines, **options
    )

    def of_gates(gates):
        return torch.stack([patched(model, x, own, stand_ins) for own in gates])

    expected = AggregatedPositiveInteractions(of_gates).explain(
        torch.ones(1, 5).double(), **options
    )
    close(found.values, expected.values)


def test_without_masks_each_element_is_a_feature_and_a_list_of_one_is_its_layer():
    model, x = Network("residual"), rows(2)
    assert Shapley(model, list(model.layers)).explain(x, target=0).values.shape == (2, 9)
    (listed,) = Shapley(model, [model.layers[1]]).attribute(x, target=0)
    close(listed, Shapley(model, model.layers[1]).attribute(x, target=0))


def test_a_few_activations_of_a_dear_model_are_priced_by_the_model():
    def estimator(width):
        model = nn.Sequential(nn.Linear(3, 15), nn.Linear(15, 15), nn.Linear(15, width), nn.Tanh())
        found = API(model.double(), [model[0], model[1]]).explain(rows(1), target=0, n_samples=4)
        return found.estimator

    assert (estimator(8), estimator(8192)) == ("difference", "flips")


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([], {}, "empty list"),
        ([0, 0], {}, "repeats a module"),
        ([0, 1], {"layer_mask": MASKS[0]}, "layer_mask as a list"),
        ([0, 1], {"layer_mask": MASKS}, "layer_mask as a list"),
        ([0, 1], {"layer_mask": [MASKS[0], None]}, "lacks a mask"),
        ([0, 1], {"layer_baselines": [0, torch.ones(7)]}, "^layer_baselines has shape"),
        ([0, 3], {}, r"does not depend on layer\[1\]'s output"),
    ],
)
def test_mistakes_are_named_and_leave_no_hook(layers, options, message):
    model, unread = Network(), nn.Tanh()

    def forward(x):
        output = model(x)
        unread(output)
        return output

    every = [*model.layers, unread]
    with pytest.raises(ValueError, match=message):
        Shapley(forward, [every[i] for i in layers]).attribute(rows(2), target=0, **options)
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in every)
