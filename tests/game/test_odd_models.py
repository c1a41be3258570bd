"""Odd models: the right answer, a warning or a clear error, and a model left as it was."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import naive
from naive import API, ESTIMATORS, SHAPLEY, close

X = torch.tensor([[1.0, 2, 3, 4], [5, 6, 7, 8]])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_logits_are_taken_from_an_output_that_has_them(estimator):
    method = API(lambda x: SimpleNamespace(logits=2 * x))
    close(method.attribute(X, target=1, estimator=estimator), [[0, 4, 0, 0], [0, 12, 0, 0]])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda x: x.log().sum(1), {}, "output is NaN or infinite at the baseline"),
        (lambda x: (x - X[1]).abs().log().sum(1), {}, "at the input itself, in example 1"),
        (lambda x: 1 / (x.sum(1) - 11), {}, "coalition of the features 0, 1, in example 1"),
        (lambda x: x.sqrt().sum(1), {"estimator": "gradient"}, "gradient is NaN.*at the baseline"),
        (
            lambda x: (x.sum(1) - 2).abs().sqrt(),
            {"estimator": "gradient"},
            "gradient is NaN or infinite at the coalition of the features 1,",
        ),
        (lambda x: (x, x), {}, r"tuple.*model\(\*args\)\[0\]"),
        (lambda x: [x], {}, r"list.*model\(\*args\)\[0\]"),
        (lambda x: {"out": x}, {}, r"dict.*model\(\*args\)\['out'\]"),
        (lambda x: x[x > 0], {}, "at least one real number"),
        (lambda x: x, {"target": 4}, r"target=4 is out of range.*\(2, 4\)"),
        (lambda x: x, {"target": [0, -5]}, "out of range"),
        (lambda x: x, {"target": (0, 0)}, "out of range"),
        (lambda x: x.sum(1), {"target": 0}, "target=None"),
        (torch.sum, {"feature_mask": X.long()}, "whole batch"),
        (lambda x: x.detach(), {"estimator": "gradient"}, "detached.*estimator='difference'"),
        (lambda x: x.detach().numpy(), {"stride": 2}, "detached.*stride=1"),
        (lambda x: x.repeat(1, 9), {"estimator": "gradient"}, "36 outputs.*target"),
    ],
)
def test_errors_name_the_cause(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        API(model).attribute(X, **options)


def test_gradient_needs_float_inputs_only_where_there_are_features():
    with pytest.raises(ValueError, match=r"torch.int64 has no gradient.*estimator='difference'"):
        API(lambda x: x.sum(1)).attribute(X.long(), estimator="gradient")
    masks = (torch.arange(4), torch.tensor(-1))
    found, fixed = API(lambda x, k: (x * k).sum(1)).attribute(
        (X, X.long()), feature_mask=masks, estimator="gradient"
    )
    close(found, X**2)
    close(fixed, 0 * X)


@pytest.mark.parametrize("batch", [None, 1])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_model_that_changes_its_inputs_in_place(estimator, batch):
    x, baseline, scale = X.clone(), torch.ones(2, 4), torch.ones(2, 1)
    found = API(lambda x, scale: x.mul_(scale.add_(1)).sum(1)).attribute(
        x, baseline, None, scale, estimator=estimator, perturbations_per_eval=batch
    )
    close(found, 2 * (X - 1))
    assert torch.equal(x, X)
    assert (baseline == 1).all()
    assert (scale == 1).all()


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, partial])
def test_batch_norm_in_training_mode_is_refused_untouched(wrap):
    model = nn.Sequential(nn.BatchNorm1d(4))
    with pytest.raises(ValueError, match=r"\.eval\(\)"):
        API(wrap(model)).attribute(X)
    assert model[0].num_batches_tracked == 0


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_without_grad_mode(mode, estimator):
    network = naive.network(4, 2).float()
    method = API(lambda x, scale: network(x * scale))

    def run():
        arguments = (X / 9, torch.ones(4) / 9, torch.tensor([0, 1]), torch.full((2, 1), 0.5))
        return method.attribute(*arguments, torch.arange(4), estimator=estimator, seed=0)

    expected = run()
    with mode():
        close(run(), expected)
        assert not torch.is_grad_enabled()


def test_weights_made_in_inference_mode_have_no_gradient():
    with torch.inference_mode():
        method = API(nn.Sequential(nn.Conv1d(1, 1, 4), nn.Flatten()))
        with pytest.raises(ValueError, match=r"backward pass failed.*'difference'"):
            method.attribute(X[:, None], estimator="gradient")


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (lambda x: x.double().sum(1), torch.float64),
        (lambda x: x.long().sum(1) + 2**40, torch.float32),
        (lambda x: x.double().numpy().sum(1) + 1e9, torch.float64),
    ],
)
def test_result_dtype(model, dtype):
    torch.testing.assert_close(API(model).attribute(X), X.to(dtype))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_model_and_the_inputs_are_left_as_they_were(estimator):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 1))
    model[0].bias.requires_grad_(False)
    before, x = copy.deepcopy(model), X.clone().requires_grad_()
    weight_gradients = []
    model[2].weight.register_hook(weight_gradients.append)
    assert not API(model).attribute(x, estimator=estimator).requires_grad
    torch.testing.assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    for now, then in zip(model.parameters(), before.parameters(), strict=True):
        assert (now.grad, now.requires_grad) == (None, then.requires_grad)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert x.grad is None
    assert weight_gradients == []


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.double().numpy().sum(1) + 1e9,
        lambda x: float(x.sum()) + 1e9,
        lambda x: x.long().sum(1) + 10**9,
    ],
    ids=["NumPy", "float", "integer"],
)
def test_a_large_offset_hides_no_difference(model):
    found = SHAPLEY(model).explain(X[:1, :3])
    assert float(found.output - found.baseline_output) == 6


@pytest.mark.parametrize("estimator", ["difference", "surrogate"])
@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_values_and_errors_follow_any_scale(scale, estimator):
    network, x = naive.network(9), torch.randn(1, 9).double()
    plain, scaled = (
        SHAPLEY(lambda x, s=s: s * network(x).numpy()).explain(x, estimator=estimator, seed=0)
        for s in (1, scale)
    )
    close(scaled.values / scale, plain.values)
    close(scaled.std_error / scale, plain.std_error)


@pytest.mark.skipif(not hasattr(torch.jit, "freeze"), reason="torch 2.16 has no frozen scripts")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_frozen_script(estimator):
    model, options = naive.network(4).float(), {"estimator": estimator, "seed": 0}
    frozen = torch.jit.freeze(torch.jit.script(model))
    close(API(frozen).attribute(X / 9, **options), API(model).attribute(X / 9, **options))


def test_nodes_along_the_first_dimension_get_the_remedy():
    nodes, by_node = torch.ones(5, 3), torch.arange(5)[:, None]
    with pytest.raises(ValueError, match=r"x\[None\]"):
        API(lambda x: x.sum()[None]).attribute(nodes, feature_mask=by_node)
    with pytest.raises(ValueError, match=r"x\[None\]"):
        API(lambda x, edges: x.sum()).attribute((nodes, torch.zeros(2, 7)))
    found = API(lambda x: x[0].sum()[None]).attribute(nodes[None], feature_mask=by_node)
    close(found, 3 * nodes[None])
