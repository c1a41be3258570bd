"""API, pairs and Shapley values from a fitted model, and the choice of it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from captum_api import tables, text, vision
from captum_api.estimators.fitted import _designs, _fitted, _kernels
from naive import API, SHAPLEY, close
from tiny_text_models import tiny

FITS = [(API, "surrogate"), (SHAPLEY, "posterior")]


def fitted(model, x, **options):
    return API(model).explain(x, **{"estimator": "surrogate", "n_samples": 2, "seed": 0} | options)


def example(n, seed=0, rows=1):
    return torch.randn(rows, n, generator=torch.Generator().manual_seed(seed)).double()


@pytest.mark.parametrize(("cls", "name", "walks"), [(*FITS[0], 2), (*FITS[1], 8)])
def test_far_less_error_than_walks_and_margins_that_cover_the_truth(cls, name, walks):
    misses, walk_misses, margins = [], [], []
    for seed in range(8):
        method, x = cls(naive.network(10, seed=seed)), example(10, seed)
        exact = method.attribute(x, estimator="exact")
        found = method.explain(x, estimator=name, n_samples=walks, seed=seed)
        misses.append(found.values - exact)
        margins.append(found.margin)
        walk_misses.append(method.attribute(x, n_samples=walks, seed=seed) - exact)
    assert torch.cat(misses).norm() < 0.6 * torch.cat(walk_misses).norm()
    assert (torch.cat(misses).abs() <= torch.cat(margins)).double().mean() >= 0.88
    assert torch.cat(margins).norm() < 4 * torch.cat(misses).norm()


def test_pairs_are_closer_than_those_of_walks_and_the_parts_add_up():
    model, x = naive.network(10), example(10)
    exact = API(model).explain(x, estimator="exact", pairs=True)
    found, walked = (fitted(model, x, pairs=True, estimator=e) for e in ("surrogate", "difference"))
    for name in ("positive_pairs", "negative_pairs"):
        ours, theirs = ((getattr(e, name) - getattr(exact, name)).norm() for e in (found, walked))
        assert ours < 0.5 * theirs
    assert found.positive_pairs.min() >= 0 >= found.negative_pairs.max()
    close(found.solo, exact.solo, 1e-12)
    close(found.values, found.solo + found.positive_pairs.sum(-1), 1e-9)
    close(found.shapley, found.values + found.negative_pairs.sum(-1), 1e-9)
    close(found.shapley.sum(-1), exact.output - exact.baseline_output, 1e-9)
    shapley = SHAPLEY(model).explain(x, estimator="surrogate", n_samples=2, seed=0, pairs=True)
    close(shapley.values, found.shapley, 1e-9)


@pytest.mark.parametrize(("cls", "name"), FITS)
@settings(max_examples=12)
@given(st.integers(8, 30), st.sampled_from([1e-20, 1.0, 1e20]), st.integers(0, 999))
def test_an_additive_game_gets_its_own_coefficients(cls, name, n, scale, seed):
    x = example(n, seed).float()
    method = cls(lambda x: scale * (x.sum(1) + 3))
    found = method.explain(x, estimator=name, n_samples=4, seed=seed)
    assert found.estimator == name
    close(found.values / scale, x, 1e-5)
    assert found.positive is None or not found.positive.any()


def test_faint_interactions_stay_faint():
    network, x = naive.network(10), example(10)

    def model(x):
        return x.sum(1) + 1e-4 * network(x)[:, 0]

    exact = API(model).explain(x, estimator="exact")
    assert (fitted(model, x).values - exact.values).norm() < 0.5 * exact.positive.norm()


def test_noise_is_not_clipped_into_credit():
    x, generator = example(12), torch.Generator().manual_seed(0)

    def noisy(model):
        return lambda x: model(x) + 0.05 * torch.randn(len(x), generator=generator)

    additive = fitted(noisy(lambda x: x.sum(1)), x, n_samples=4)
    assert additive.n_evaluations <= 14 + 4 * 65 and not additive.positive.any()
    assert ((additive.values - x).abs() < 2 * additive.margin).all()
    assert additive.margin.max() < 0.03
    network = naive.network(12)
    exact, model = API(network).attribute(x, estimator="exact"), noisy(lambda x: network(x)[:, 0])
    ours, walked = (fitted(model, x, n_samples=4, estimator=e) for e in ("surrogate", "difference"))
    assert abs((ours.values - exact).mean()) < 0.3 * (walked.values - exact).mean()


def test_nor_is_the_rounding_of_half_precision():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(20, 1).bfloat16(), torch.ones(1, 20).bfloat16()
    with pytest.warns(UserWarning, match="bfloat16"):
        close(fitted(layer, x, target=0).values.float(), layer.weight.detach(), 0.004)


@pytest.mark.parametrize(
    ("model", "expected"),
    [(naive.max_game, [1, 1, 1, 4, 6, 6, 6, 7]), (lambda x: x.sum(1).sqrt(), [1] * 8)],
)
def test_games_of_exact_structure_are_left_to_walks(model, expected):
    for seed in range(10):
        found = fitted(model, torch.ones(1, 8), seed=seed)
        assert found.estimator == "difference"
        close(found.values[0], expected)


def test_a_feature_without_effect_gets_exactly_nothing():
    x = example(14).index_fill(1, torch.tensor(3), 0)
    found = fitted(naive.network(14), x, target=0, pairs=True)
    assert found.estimator == "surrogate" and found.values[0, 3] == found.std_error[0, 3] == 0
    assert not found.positive_pairs[0, :, 3].any()


@pytest.mark.parametrize(("cls", "name"), FITS)
def test_each_example_and_output_is_explained_as_if_alone(cls, name):
    method, x = cls(naive.network(9, 2)), example(9, rows=2)
    options = {"estimator": name, "n_samples": 4}
    together = method.attribute(x, seed=1, **options)
    with torch.inference_mode():
        close(together[1:, 1], method.attribute(x[1:], target=1, seed=1, **options), 1e-5)
    assert not torch.equal(together[1:, 1], method.attribute(x[1:], target=1, seed=2, **options))


@pytest.mark.parametrize(("cls", "name"), FITS)
def test_walks_take_what_a_fit_cannot_hold_so_that_the_bias_fades(cls, name, monkeypatch):
    monkeypatch.setattr(_fitted, "LARGEST_FIT", 100)
    method, x = cls(naive.network(16)), example(16)
    exact = method.attribute(x, estimator="exact")
    found = method.explain(x, estimator=name, n_samples=500, seed=0)
    assert (found.estimator, found.n_samples) == (name, 500)
    assert ((found.values - exact).abs() < 4 * found.std_error).all()
    assert (found.values - exact).norm() < 0.03 * exact.norm()


def test_tolerance():
    method, x = SHAPLEY(naive.network(12)), example(12)
    found = method.explain(x, estimator="posterior", n_samples=64, tolerance=0.03, seed=0)
    assert 4 < found.n_samples < 64 and found.n_evaluations <= 2 + 11 * found.n_samples
    assert found.std_error.max() <= 0.03 * found.values.abs().max()
    with pytest.warns(UserWarning, match="not reached within n_samples=5"):
        method.explain(x, estimator="posterior", n_samples=5, tolerance=1e-6)


@pytest.mark.parametrize(
    ("cls", "shape", "options", "expected"),
    [
        (API, (1, 9), {"n_samples": 2}, "surrogate"),
        (API, (1, 9), {}, "exact"),
        (API, (1, 9), {"n_samples": 2, "sampler": "iid"}, "difference"),
        (API, (17, 9), {"n_samples": 2}, "difference"),
        (API, (1, 65), {"n_samples": 2}, "difference"),
        (API, (1, 65), {"n_samples": 2, "estimator": "surrogate"}, "difference"),
        (SHAPLEY, (2, 9), {"n_samples": 4}, "posterior"),
        (SHAPLEY, (1, 9), {"n_samples": 3}, "difference"),
        (SHAPLEY, (1, 9), {"n_samples": 2, "pairs": True}, "surrogate"),
    ],
)
def test_the_choice_follows_counts_and_sizes(cls, shape, options, expected):
    method, x = cls(naive.network(shape[1])), example(shape[1], rows=shape[0])
    assert method.explain(x, **{"estimator": "best", "seed": 0} | options).estimator == expected


def test_the_tasks_choose_a_fit():
    def score(texts):
        return [np.sin(sum(map(ord, words)) / 300) for words in texts]

    sentence, options = "the film was good " * 3, {"rule": "shapley", "n_samples": 4}
    layers = torch.nn.Flatten(), naive.network(36, 3).float()
    photograph = torch.nn.Sequential(*layers).eval(), torch.rand(3, 3, 4), lambda x: x
    row = example(12)
    for found in (
        text.explain_text(*tiny("bert"), sentence, **options),
        text.explain_parts(score, sentence, **options),
        vision.explain_image(*photograph, grid=(3, 4), **options),
        tables.explain_table(naive.network(12), row, 0 * row, estimator="best", **options),
    ):
        assert found.estimator == "posterior"
    by_default = tables.explain_table(naive.network(12), row, 0 * row, rule="shapley")
    assert by_default.estimator == "surrogate"
    assert vision.explain_image(*photograph, grid=(3, 4), seed=0).estimator == "surrogate"


@given(st.integers(3, 24), st.integers(2, 150), st.integers(0, 999))
def test_designs_hold_the_count_of_distinct_coalitions(n, count, seed):
    generator = torch.Generator().manual_seed(seed)
    halves = _designs.for_shapley(n, count, generator)
    assert len(torch.cat([halves, ~halves]).unique(dim=0)) == min(2 * count, 2**n)
    rows = _designs.for_interactions(_designs.ladder(n, generator), count, generator)
    assert len(rows.unique(dim=0)) == len(rows) == min(count, 2**n)


def test_the_kernels_shapley_values_are_those_of_its_table():
    rates = torch.tensor([0.1, 0.5, 2.0, 0.01, 7.0]).double()
    x = ((torch.arange(32)[:, None] >> torch.arange(5)) & 1).double() - 0.5
    indicators = [lambda s, r=r: float(sum(2**i for i in s) == r) for r in range(32)]
    shapley = torch.stack([naive.shapley(v, 5) for v in indicators]) / 2
    kernel = _kernels.odd_kernel(x, rates)
    covariances, variances = _kernels.shapley_covariances(x, rates)
    close(covariances, kernel @ shapley, 1e-10)
    close(variances, (shapley.T @ kernel @ shapley).diagonal(), 1e-9)
