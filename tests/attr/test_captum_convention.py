"""Code written for Captum's ShapleyValueSampling, against Captum's own exact values."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from captum.attr import NoiseTunnel, ShapleyValues
from captum.metrics import sensitivity_max

from naive import API, CLASSES, ESTIMATORS, SHAPLEY, close, network

WEIGHTS = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


def wide(x):
    return (x @ WEIGHTS).tanh()


def cube(x):
    return wide(x).view(-1, 2, 3)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (wide, None),
        (wide, 1),
        (wide, -1),
        (wide, [0, 5, 2]),
        (wide, torch.tensor(2)),
        (wide, torch.tensor([2])),
        (wide, torch.tensor([0, 5, 2])),
        (cube, None),
        (cube, 1),
        (cube, (1, 2)),
        (cube, (slice(None), 2)),
        (cube, [(0, 1), (1, 2), (1, 0)]),
        (lambda x: wide(x)[:, :1], None),
        (lambda x: wide(x)[:, 0], None),
        (lambda x: wide(x).sum(), None),
        (lambda x: wide(x).sum().item(), None),
        (lambda x: int(wide(x).sum() * 10), None),
        (lambda x: wide(x).sum(0), None),
        (lambda x: wide(x).sum(0)[:3], None),
        (lambda x: wide(x).sum(0, keepdim=True), None),
        (lambda x: wide(x).sum(0, keepdim=True), 4),
    ],
)
def test_targets_and_outputs_match_captum(model, target):
    x, baseline = torch.randn(2, 3, 4)
    found = SHAPLEY(model).attribute(x, baseline, target)
    torch.testing.assert_close(found, ShapleyValues(model).attribute(x, baseline, target))
    assert found.is_contiguous()


@pytest.mark.parametrize(
    "target", [np.int64(1), np.array([1, 1]), [np.int32(1), 1], (np.uint8(1),)]
)
def test_numpy_targets(target):
    x = torch.randn(2, 4)
    close(SHAPLEY(wide).attribute(x, None, target), SHAPLEY(wide).attribute(x, None, 1))


@pytest.mark.parametrize("batch", [None, 1, 4])
def test_tuples_masks_and_additional_arguments_match_captum(batch):
    def model(image, table, scale, power, label):
        assert label == "kept"
        return (image.flatten(1).sum(1) * table.prod(1) * scale).tanh() ** power

    inputs = (torch.randn(2, 3, 2, 2), torch.randn(2, 2))
    masks = (torch.tensor([[[[0, 1], [1, 2]]], [[[2, 2], [0, 1]]]]), torch.tensor([[2, 3]]))
    arguments = ((0.5, torch.ones(1, 2)), None, (torch.rand(2), torch.tensor(3), "kept"), masks)
    found = SHAPLEY(model).attribute(inputs, *arguments, 25, batch)
    torch.testing.assert_close(found, ShapleyValues(model).attribute(inputs, *arguments))
    assert isinstance(found, tuple)


def test_an_argument_without_a_batch_dimension_is_passed_one_at_a_time():
    x = torch.randn(2, 4)
    found = SHAPLEY(lambda x, w: (x @ w).tanh()).attribute(x, additional_forward_args=WEIGHTS)
    close(found, SHAPLEY(wide).attribute(x))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("batch", [None, 1])
@pytest.mark.parametrize("outputs", [1, 3, 5])
def test_outputs_of_the_whole_batch(estimator, batch, outputs):
    x = torch.randn(3, 4)
    method = API(lambda x: (x @ WEIGHTS).sum(0)[:outputs])
    found = method.attribute(x, estimator=estimator, perturbations_per_eval=batch)
    close(found, (x.sum(0)[:, None] * WEIGHTS).T[:outputs])
    method = SHAPLEY(lambda x: (x @ WEIGHTS).sum(0)[:outputs].tanh())
    same = SHAPLEY(lambda x: (x @ WEIGHTS)[:, :outputs].tanh())
    options = {"estimator": estimator, "seed": 0}
    close(method.attribute(x, **options), same.attribute(x.sum(0)[None], **options)[0], 1e-4)


def test_a_model_that_mixes_rows_is_not_stacked():
    def model(x):
        return wide(x - x.mean(0))

    x = torch.randn(3, 4)
    close(SHAPLEY(model).attribute(x), ShapleyValues(model).attribute(x))


def test_stacking_on_request_needs_a_row_for_each_row():
    with pytest.raises(ValueError, match="perturbations_per_eval=1"):
        SHAPLEY(torch.sum).attribute(torch.ones(2, 4), perturbations_per_eval=2)


@pytest.mark.parametrize("cls", CLASSES)
def test_inside_noise_tunnel_and_sensitivity_max(cls):
    method, x = cls(lambda x: x @ WEIGHTS), torch.randn(2, 4)
    smooth = NoiseTunnel(method).attribute(x, nt_samples=400, stdevs=0.05, target=[0, 1])
    close(smooth, x * WEIGHTS.T[:2], 0.03)
    sensitivity = sensitivity_max(
        method.attribute, x, perturb_func=lambda x: 1.5 * x, target=[0, 1]
    )
    close(sensitivity, [0.5, 0.5])


@pytest.mark.parametrize("cls", CLASSES)
def test_attribute_future(cls):
    x = torch.randn(2, 4)
    with ThreadPoolExecutor(3) as pool:

        def later(x):
            future = torch.futures.Future()
            pool.submit(lambda: future.set_result(wide(x)))
            return future

        for options in ({}, {"estimator": "difference", "perturbations_per_eval": 1}):
            torch.manual_seed(1)
            found = cls(later).attribute_future(x, None, 2, **options)
            assert isinstance(found, torch.futures.Future)
            torch.manual_seed(1)
            close(found.wait(), cls(wide).attribute(x, None, 2, **options))
        with pytest.raises(ValueError, match="out of range"):
            cls(later).attribute_future(x, target=9).wait()
        with pytest.raises(ValueError, match="n_samples"):
            cls(later).attribute_future(x, n_samples=0)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    "options", [{}, {"estimator": "best"}, {"tolerance": 0.5, "n_samples": 40}]
)
def test_attribute_gives_the_values_of_explain(cls, options):
    method, x = cls(network(12)), torch.randn(1, 12).double()
    options = {"target": 0, "seed": 0, "n_samples": 4} | options
    close(method.attribute(x, **options), method.explain(x, **options).values, 1e-9)


def test_attribute_gives_the_values_of_explain_under_flips():
    method, x = API(network(300)), torch.randn(1, 300).double()
    options = {"target": 0, "seed": 0, "n_samples": 4}
    found = method.explain(x, **options)
    assert found.estimator == "flips"
    close(method.attribute(x, **options), found.values, 1e-9)


MASK = torch.tensor([[0, 0, 1, 2]])


@pytest.mark.parametrize("mask", [MASK, MASK[0], MASK.numpy(), (MASK,)])
def test_short_call(mask):
    x, method = torch.randn(2, 4), API(wide)
    close(method.attribute(x, 0, mask, target=3), method.attribute(x, 0, 3, feature_mask=MASK))
    largest = wide(x).argmax(1).tolist()
    with pytest.warns(UserWarning, match="largest output") as caught:
        found = method.explain(x, 0, mask)
    assert str(largest) in str(caught[0].message)
    assert found.target == largest
    close(found.to_attribution(), method.attribute(x, 0, largest, feature_mask=MASK))


@pytest.mark.filterwarnings("error")
def test_short_call_leaves_targets_and_single_outputs_alone():
    x = torch.randn(4, 4)
    assert API(wide).explain(x, 0, MASK[0]).target == [0, 0, 1, 2]
    assert API(wide).explain(x, 0, MASK.T).target == [0, 0, 1, 2]
    assert API(wide).explain(x, 0, MASK[0], target=None).values.shape == (4, 6, 3)
    assert API(lambda x: x.sum(1)).explain(x, 0, MASK).values.shape == (4, 3)
    with pytest.raises(ValueError, match="matrix"):
        API(wide).attribute(x, target=MASK)


def test_import_leaves_the_heavy_packages_alone():
    code = (
        "import sys\n"
        "from captum_api import AggregatedPositiveInteractions, Explanation, compare, fast_copy\n"
        "from captum_api import importance, masks, metrics, text\n"
        "print({'torchvision', 'transformers', 'pandas', 'skimage', 'openai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
