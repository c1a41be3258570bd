"""Odd masks, baselines, inputs and options: the right answer or a clear error."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
from naive import API, CLASSES, ESTIMATORS, SHAPLEY, Recorder, close

X = torch.tensor([[1.0, 2, 3, 4], [5, 6, 7, 8]])
GROUPED = [[3, 3, 7, 7], [11, 11, 15, 15]]


def total(*inputs):
    return sum(x.flatten(1).sum(1) for x in inputs)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "mask",
    [
        torch.tensor([[7, 7, 3, 3]]),
        torch.tensor([[0, 0, 10**9, 10**9]]),
        torch.tensor([[0.0, 0.0, 5.0, 5.0]]),
        torch.tensor([True, True, False, False]),
        torch.tensor([[1, 1, 0, 0]], dtype=torch.uint8),
        np.array([1, 1, 0, 0], dtype=np.uint16)[::-1],
        torch.tensor([[0, 1], [0, 1], [1, 0], [1, 0]]).T,
    ],
)
def test_odd_masks_cost_their_distinct_ids(mask, estimator):
    found = API(total).explain(X, feature_mask=mask, estimator=estimator, n_samples=2)
    close(found.to_attribution(), GROUPED)
    assert found.feature_ids.tolist() == sorted(set(mask.flatten().tolist()))
    assert found.n_evaluations <= 6


@given(st.lists(st.integers(-2, 3), min_size=12, max_size=12), st.sampled_from(ESTIMATORS))
def test_any_mask_by_example_sums_a_linear_model_within_features(ids, estimator):
    x, mask = torch.randn(2, 2, 6), torch.tensor([0, *ids[1:]]).view(2, 1, 6)
    same = (mask[..., None] == mask[:, :, None]) & (mask[..., None] >= 0)
    expected = (same * x.sum(1)[:, None, None]).sum(-1).expand_as(x)
    close(API(total).attribute(x, feature_mask=mask, estimator=estimator), expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_negative_ids_keep_the_input(estimator):
    model = Recorder(lambda x: x[:, 0] * x[:, 1:].sum(1))
    found = SHAPLEY(model).attribute(
        X, feature_mask=torch.tensor([-1, 0, 1, -5]), estimator=estimator
    )
    close(found, [[0, 2, 3, 0], [0, 30, 35, 0]])
    assert (torch.cat(model.calls).view(-1, 2, 4)[..., ::3] == X[:, ::3]).all()


@pytest.mark.parametrize(
    "baseline",
    [1, 1.0, np.float32(1), torch.tensor(1), torch.ones(4), torch.ones(2, 1).double(), np.ones(4)],
)
def test_baselines_that_broadcast(baseline):
    found = API(total).attribute(X, baseline)
    close(found, X - 1)
    assert found.dtype == torch.float32


def test_one_number_serves_a_tuple_of_inputs():
    for found in API(total).attribute((X, X), 1.0):
        close(found, X - 1)


def test_an_input_without_elements():
    empty, found = API(total).attribute((X[:, :0], X), estimator="gradient")
    assert empty.shape == (2, 0)
    close(found, X)


@pytest.mark.parametrize("baseline", [2.0, torch.full((4,), 2.0)])
def test_integer_inputs_stay_integers(baseline):
    embedding = torch.nn.Embedding.from_pretrained(torch.arange(9.0)[:, None] ** 2)
    close(API(lambda ids: total(embedding(ids))).attribute(X.long(), baseline), X**2 - 4)


def test_bool_inputs():
    found = SHAPLEY(lambda x: x.any(1)).attribute(torch.tensor([[True, True, False]]))
    close(found, [[0.5, 0.5, 0]])


@pytest.mark.parametrize("odd", [torch.nan, torch.inf])
def test_nan_and_infinity_that_the_model_handles(odd):
    def model(x):
        return total(x.nan_to_num(0, 0, 0))

    x, mask = torch.ones(1, 264), torch.arange(264) % 12
    close(API(model).explain(x, odd, feature_mask=mask).values, torch.full((1, 12), 22))
    x[0, 0] = odd
    found = API(model).explain(x, feature_mask=mask)
    assert found.estimator == "difference"
    close(found.values, [[21] + [22] * 11])
    with pytest.raises(ValueError, match="NaN or infinity"):
        API(model).attribute(x, feature_mask=mask, estimator="gradient")
    mask[0] = -1
    found = API(model).explain(x, feature_mask=mask, estimator="gradient")
    close(found.values, [[21] + [22] * 11])


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("cls", CLASSES)
def test_degenerate_games(cls, estimator):
    for model, x, baseline, expected in [
        (naive.network(4).float(), X, X, 0 * X),
        (lambda x: total(x) ** 2, X[:, :1], 0, X[:, :1] ** 2),
        (lambda x: x**2, X[:, 0], 0, X[:, :1] ** 2),
        (lambda x: 0 * total(x) + 3, X, 0, 0 * X),
    ]:
        found = cls(model).explain(x, baseline, estimator=estimator)
        close(found.values.view_as(expected), expected)
        close(found.std_error, torch.zeros_like(found.values))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {"feature_mask": torch.tensor([0, 0.5, 1, 2])}, "id 0.5"),
        (X, {"feature_mask": torch.tensor([0, torch.nan, 1, 2])}, "id nan"),
        (X, {"feature_mask": torch.full((4,), -1)}, "no feature"),
        ((X, X), {"feature_mask": torch.arange(4)}, "1 part.* for 2 input"),
        (X, {"feature_mask": torch.arange(3)}, r"\(3,\).*broadcast"),
        (X, {"feature_mask": torch.zeros(1, 2, 4)}, "broadcast"),
        (X, {"baselines": torch.zeros(5, 4)}, "background"),
        (X[:1], {"baselines": torch.zeros(5, 4)}, "background"),
        (X, {"baselines": torch.zeros(3)}, "broadcast"),
        (X, {"baselines": "zero"}, "not numeric"),
        (X.long(), {"baselines": 0.5}, "0.5"),
        (X.long(), {"baselines": torch.nan}, "nan"),
        (X.byte(), {"baselines": -1}, "-1"),
        (X.bool(), {"baselines": 2}, "holds 2"),
        (X, {"baselines": 0, "background": X}, "Both"),
        (X, {"background": X[0]}, r"\(K, 4\)"),
        (X, {"background": X[:0]}, "at least one row"),
        ((X, X), {"background": (X, X[:1])}, "same"),
        ({"input_ids": X, "mask": X}, {}, r"lambda input_ids, mask: model\(input_ids=input_ids"),
        ([X, X], {}, r"lambda \*inputs"),
        (X.numpy(), {}, "torch.as_tensor"),
        ((X, X[:1]), {}, r"\[2, 1\] examples"),
        (X[:0], {}, "empty batch"),
        (X[0, 0], {}, "batch first"),
        (X, {"target": torch.eye(2)}, "matrix"),
        (X, {"target": [0, 0, 0]}, "3 labels for 2"),
        (X, {"target": 0.0}, "no integer"),
        (X, {"target": "cat"}, "no integer"),
        (X, {"n_samples": 0}, "n_samples is 0"),
        (X, {"n_samples": 2.5}, "n_samples is 2.5"),
        (X, {"stride": 0}, "stride is 0"),
        (X, {"stride": 2, "estimator": "exact"}, "needs the gradient"),
        (X, {"stride": 2, "pairs": True}, "pairs=False"),
        (X, {"perturbations_per_eval": 0}, "perturbations_per_eval is 0"),
        (X, {"tolerance": 0}, "tolerance is 0"),
        (X, {"seed": "one"}, "seed"),
        (X, {"process_group": 2}, "process_group"),
        (X, {"estimator": "fast"}, "'fast'.*'exact'"),
        (X, {"sampler": "sobol"}, "'sobol'.*'latin'"),
        (X, {"n_steps": 5}, "n_steps"),
        (X, {"feature_names": ["a"]}, "1 name.* for 4"),
        (torch.ones(1, 3, 224, 224), {}, r"needs \d+,\d{3},\d{3} evaluations.*patch_mask"),
        (torch.ones(1, 3, 224, 224), {"estimator": "exact"}, r"about 10\^45313"),
    ],
)
def test_bad_arguments_are_refused_before_the_model_runs(inputs, options, message):
    model = Recorder(total)
    with pytest.raises((ValueError, TypeError), match=message):
        API(model).explain(inputs, **options)
    assert model.calls == []


def test_a_stride_that_takes_every_feature_at_once_warns():
    with pytest.warns(UserWarning, match="no interaction is seen"):
        close(API(total).attribute(X, stride=4), X)
