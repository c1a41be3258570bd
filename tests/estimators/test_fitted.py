"""API, pairs and Shapley values from a fitted model, and the choice of it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from captum_api import tables, text, vision
from captum_api.estimators import Preferences, Settings, estimate
from captum_api.estimators.fitted import _designs, _kernels, _process_estimator
from captum_api.estimators.fitted._gaussian_process import WarpedProcess
from captum_api.game import Game
from naive import API, CLASSES, SHAPLEY, close
from tiny_text_models import tiny


class Maximum(Game):
    n_features, shape = 12, (1,)

    def values(self, coalitions, on_batch=None):
        return (coalitions * torch.arange(1.0, 13)).amax(1, keepdim=True)


def fitted(model, x, **options):
    return API(model).explain(x, **{"estimator": "posterior", "n_samples": 2, "seed": 0} | options)


def example(n, seed=0, rows=1):
    return torch.randn(rows, n, generator=torch.Generator().manual_seed(seed)).double()


@pytest.mark.parametrize(("cls", "walks"), [(API, 2), (SHAPLEY, 8)])
def test_far_less_error_than_walks_and_margins_that_cover_the_truth(cls, walks):
    misses, walk_misses, margins = [], [], []
    for seed in range(8):
        method, x = cls(naive.network(10, seed=seed)), example(10, seed)
        exact = method.attribute(x, estimator="exact")
        found = method.explain(x, estimator="posterior", n_samples=walks, seed=seed)
        misses.append(found.values - exact)
        margins.append(found.margin)
        walk_misses.append(method.attribute(x, n_samples=walks, seed=seed) - exact)
    assert torch.cat(misses).norm() < 0.6 * torch.cat(walk_misses).norm()
    assert (torch.cat(misses).abs() <= torch.cat(margins)).double().mean() >= 0.88
    assert torch.cat(margins).norm() < 4 * torch.cat(misses).norm()


def test_pairs_are_closer_than_those_of_walks_and_the_parts_add_up():
    model, x = naive.network(10), example(10)
    exact = API(model).explain(x, estimator="exact", pairs=True)
    found, walked = (fitted(model, x, pairs=True, estimator=e) for e in ("posterior", "difference"))
    for name in ("positive_pairs", "negative_pairs"):
        ours, theirs = ((getattr(e, name) - getattr(exact, name)).norm() for e in (found, walked))
        assert ours < 0.5 * theirs
    assert found.positive_pairs.min() >= 0 >= found.negative_pairs.max()
    close(found.solo, exact.solo, 1e-12)
    close(found.values, found.solo + found.positive_pairs.sum(-1), 1e-9)
    close(found.shapley, found.values + found.negative_pairs.sum(-1), 1e-9)
    close(found.shapley.sum(-1), exact.output - exact.baseline_output, 1e-9)
    shapley = SHAPLEY(model).explain(x, estimator="posterior", n_samples=2, seed=0, pairs=True)
    close(shapley.values, found.shapley, 1e-9)


@pytest.mark.parametrize("cls", CLASSES)
@settings(max_examples=8)
@given(st.integers(8, 30), st.sampled_from([1e-20, 1.0, 1e20]), st.integers(0, 999))
def test_an_additive_game_gets_its_own_coefficients(cls, n, scale, seed):
    x = example(n, seed).float()
    method = cls(lambda x: scale * (x.sum(1) + 3))
    found = method.explain(x, estimator="posterior", n_samples=4, seed=seed)
    close(found.values / scale, x, 1e-5)


def test_faint_interactions_stay_faint():
    network, x = naive.network(10), example(10)

    def model(x):
        return x.sum(1) + 1e-4 * network(x)[:, 0]

    exact = API(model).explain(x, estimator="exact")
    assert (fitted(model, x).values - exact.values).norm() < 0.5 * exact.positive.norm()


def test_the_noise_of_a_random_model_is_in_the_margin_and_not_in_the_cost():
    x, generator = example(12), torch.Generator().manual_seed(0)
    method = SHAPLEY(lambda x: x.sum(1) + 0.05 * torch.randn(len(x), generator=generator))
    found = method.explain(x, estimator="posterior", n_samples=16, tolerance=0.01, seed=0)
    assert found.estimator == "posterior" and found.n_evaluations == 2 + 11 * found.n_samples
    assert ((found.values - x).abs() < 2 * found.margin).all() and found.margin.max() < 0.05


def test_down_is_the_other_side_of_the_same_fit():
    model, x = naive.network(10), example(10)
    up, down = (fitted(model, x, direction=side) for side in ("up", "down"))
    assert down.estimator == "posterior" and down.n_evaluations == up.n_evaluations
    close(down.values, up.solo + up.negative, 1e-9)
    exact = API(model).attribute(x, estimator="exact", direction="down")
    assert ((down.values - exact).abs() <= down.margin).double().mean() >= 0.8
    both = fitted(lambda x: model(x) * torch.tensor([1, -1]), x, direction="auto")
    assert both.direction.sum() == 0
    close(both.values[:, 0], -both.values[:, 1], float(2 * both.margin.max()))


def test_behind_a_screen_each_output_keeps_its_own_side():
    network, x = naive.network(9).requires_grad_(False), example(9)

    class Opposite(Game):
        n_features, shape, result_dtype = 14, (1, 2), torch.float64

        def values(self, coalitions, on_batch=None):
            return (network(coalitions[:, :9] * x) * torch.tensor([1, -1]))[:, None]

    settings = Settings(estimator="best", direction="auto", screen=9, n_samples=4, seed=0)
    found = estimate(Opposite(), settings)
    assert found.estimator == "posterior" and sorted(found.direction[0].tolist()) == [-1, 1]
    along = found.positive.where(found.direction[..., None] > 0, found.negative)
    close(found.values, found.solo + along, 1e-9)


@pytest.mark.parametrize("options", [{"n_samples": 1}, {"n_samples": 5}, {"tolerance": 0.5}])
def test_walks_that_take_over_reuse_every_evaluation_of_the_fit(options):
    method, x = API(lambda x: x.amax(1)), torch.linspace(1, 2, 14)[None]
    walks = options.get("n_samples", 25)
    options = options | {"seed": 3, "max_evaluations": 16 + 90 * walks}
    found, walked = (method.explain(x, estimator=e, **options) for e in ("best", "difference"))
    assert found.estimator == "difference" and "in place of a fit" in found.run.note
    assert found.n_evaluations == walked.n_evaluations and torch.equal(found.values, walked.values)


@pytest.mark.parametrize("cap", [79, 150, 400])
def test_a_task_pays_for_no_more_than_the_cap_when_its_fit_gives_way(cap):
    scored = []

    def score(texts):
        scored.extend(texts)
        return [float(max(map(len, words.split()), default=0)) for words in texts]

    words = " ".join("a" * length for length in range(1, 13))
    found = text.explain_parts(score, words, n_samples=cap // 75, max_evaluations=cap, seed=0)
    assert found.estimator == "difference" and len(set(scored)) <= cap


def test_the_plan_cuts_walks_that_would_not_fit_beside_a_cheaper_fit():
    wishes = Preferences(fit="own", walks=(8, 8), fit_share=0.25)
    for cap, walks in ((10_000, 8), (550, 2)):
        found = estimate(Maximum(), Settings(preferences=wishes, max_evaluations=cap))
        assert (found.estimator, found.n_samples) == ("difference", walks)
        assert found.n_evaluations <= cap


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
    network, x = naive.network(14), example(14).index_fill(1, torch.tensor(3), 0)

    def model(x):
        """A row's last bit depends on its place in the batch, as on some processors."""
        return network(x)[:, 0] * (1 + torch.arange(len(x)).double() % 2 * 2**-52)

    found = fitted(model, x, pairs=True)
    assert found.estimator == "posterior" and found.values[0, 3] == found.std_error[0, 3] == 0
    assert not found.positive_pairs[0, :, 3].any() and not found.negative_pairs[0, 3].any()
    exact = API(model).attribute(x, estimator="exact")
    assert (found.values - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("cls", CLASSES)
def test_each_example_and_output_is_explained_as_if_alone(cls):
    method, x = cls(naive.network(9, 2)), example(9, rows=2)
    options = {"estimator": "posterior", "n_samples": 4}
    together = method.attribute(x, seed=1, **options)
    with torch.inference_mode():
        close(together[1:, 1], method.attribute(x[1:], target=1, seed=1, **options), 1e-5)
    assert not torch.equal(together[1:, 1], method.attribute(x[1:], target=1, seed=2, **options))


@pytest.mark.parametrize("cls", CLASSES)
def test_walks_take_what_a_fit_cannot_hold_so_that_the_bias_fades(cls, monkeypatch):
    monkeypatch.setattr(_process_estimator, "LARGEST_FIT", 100)
    method, x = cls(naive.network(16)), example(16)
    exact = method.attribute(x, estimator="exact")
    found = method.explain(x, estimator="posterior", n_samples=500, seed=0)
    assert (found.estimator, found.n_samples) == ("posterior", 500)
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
        (API, (1, 9), {"n_samples": 2}, "posterior"),
        (API, (1, 9), {}, "exact"),
        (API, (1, 9), {"n_samples": 2, "sampler": "iid"}, "difference"),
        (API, (17, 9), {"n_samples": 2}, "difference"),
        (API, (1, 65), {"n_samples": 2}, "difference"),
        (API, (1, 65), {"n_samples": 2, "estimator": "posterior"}, "difference"),
        (API, (1, 9), {"n_samples": 2, "estimator": "surrogate"}, "posterior"),
        (SHAPLEY, (2, 9), {"n_samples": 4}, "posterior"),
        (SHAPLEY, (1, 9), {"n_samples": 3}, "difference"),
        (SHAPLEY, (1, 9), {"n_samples": 2, "pairs": True}, "posterior"),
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
    assert vision.explain_image(*photograph, grid=(3, 4), seed=0).estimator == "posterior"


@given(st.integers(3, 24), st.integers(2, 150), st.integers(0, 999))
def test_designs_hold_the_count_of_distinct_coalitions(n, count, seed):
    generator = torch.Generator().manual_seed(seed)
    halves = _designs.for_shapley(n, count, generator)
    assert len(torch.cat([halves, ~halves]).unique(dim=0)) == min(2 * count, 2**n)
    rows = _designs.for_interactions(torch.eye(n).bool(), count, generator)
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


def test_left_out_rows_are_predicted_as_by_the_gaussian_formula():
    x = _designs.for_interactions(torch.eye(6).bool(), 30, torch.Generator().manual_seed(0))
    y = torch.sigmoid(naive.network(6)(x.double())[:, 0]).detach()
    process = WarpedProcess(x, y, torch.Generator().manual_seed(0))
    covariance = process.factor @ process.factor.T
    latent, out, rest = covariance @ process.weights[:, 0], slice(3), slice(3, None)
    weights = torch.linalg.solve(covariance[rest, rest], covariance[rest, out]).T
    misses, factors = process.left_out(torch.arange(3)[None])
    close(misses[0], latent[out] - weights @ latent[rest], 1e-9)
    left = covariance[out, out] - weights @ covariance[rest, out]
    close(factors[0] @ factors[0].T / process.amplitude, left, 1e-9)
