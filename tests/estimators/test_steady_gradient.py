"""`steady_gradient` against full walks of slopes, on games that suit it and games that do not."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling
from captum_api.estimators.walks import _walks

N = 60
ONES = torch.ones(1, N, dtype=torch.float64)


def explain(model, inputs=ONES, **options):
    usual = {"estimator": "steady_gradient", "stride": 5, "n_samples": 8, "seed": 0}
    return AggregatedPositiveInteractions(model).explain(inputs, **usual | options)


def random_pairs(seed=0, density=1.0):
    """Interactions of both signs, among features of unequal strength."""
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randn(N, N, generator=generator, dtype=torch.float64)
    pairs *= torch.rand(N, N, generator=generator) < density
    strength = torch.linspace(0.5, 2, N)
    pairs = (pairs * strength * strength[:, None]).triu(1)
    return pairs + pairs.T


def quadratic(pairs):
    return lambda x: (x @ pairs * x).sum(1) / 2


def api_of(pairs):
    return pairs.clamp(min=0).sum(1) / 2


def error(found, truth):
    return float((found.values[0] - truth).norm() / truth.norm())


def test_it_restores_what_coarse_steps_hide():
    pairs = random_pairs()
    coarse = explain(quadratic(pairs), estimator="gradient", n_samples=16)
    steady = explain(quadratic(pairs), n_samples=16)
    assert error(steady, api_of(pairs)) < 0.25 < 0.5 < error(coarse, api_of(pairs))
    assert steady.n_evaluations == coarse.n_evaluations
    assert steady.estimator == "steady_gradient"
    assert "extrapolated" in repr(steady)


@pytest.mark.parametrize("density", [0.02, 0.05, 0.2])
def test_rare_interactions_are_not_blown_up(density):
    pairs = random_pairs(density=density)
    found = explain(quadratic(pairs), n_samples=64)
    assert 0.75 < found.values.sum() / api_of(pairs).sum() < 1.15


def test_large_slopes_that_never_turn_get_nothing_among_features_that_do():
    pairs = random_pairs()
    pairs[0, 1:] = pairs[1:, 0] = 0.1

    def model(x):
        return quadratic(pairs)(x) + 1000 * x[:, 0] * (x[:, 1:].sum(1) > 0)

    steady, coarse = explain(model), explain(model, estimator="gradient")
    torch.testing.assert_close(steady.values[0, 0], coarse.values[0, 0])


def test_a_patch_whose_large_slopes_cancel_gets_nothing():
    def model(x):
        return quadratic(random_pairs())(x[:, :N]) * (1 + 100 * (x[:, N] - x[:, N + 1]))

    mask = torch.arange(N + 2).clamp(max=N)[None]
    assert explain(model, torch.ones(1, N + 2).double(), feature_mask=mask).values[0, N] == 0


def test_a_slope_that_moves_only_after_its_feature_has_arrived_gets_nothing():
    def model(x):
        gate = (x[:, 0] - 0.5).relu()
        return quadratic(random_pairs()[1:, 1:])(x[:, 1:]) * (1 + 100 * gate)

    assert explain(model).values[0, 0] == 0


@settings(max_examples=12)
@given(st.integers(0, 100), st.integers(2, 12), st.integers(1, 5))
def test_it_keeps_the_sum_of_the_parts_and_mirrors_a_negated_model(seed, stride, walks):
    pairs, options = random_pairs(seed), {"stride": stride, "n_samples": walks, "seed": seed}
    up = explain(quadratic(pairs), **options)
    down = explain(quadratic(-pairs), direction="down", **options)
    coarse = explain(quadratic(pairs), estimator="gradient", **options)
    torch.testing.assert_close(up.values, up.solo + up.positive)
    torch.testing.assert_close(down.values, -up.values)
    torch.testing.assert_close(up.positive + up.negative, coarse.positive + coarse.negative)


def test_a_linear_model_keeps_its_weights():
    weights = torch.linspace(-1, 1, N).double()
    torch.testing.assert_close(explain(lambda x: x @ weights).values[0], weights)


def test_other_examples_and_small_blocks_change_nothing(monkeypatch):
    model = quadratic(random_pairs())
    alone = explain(model)
    monkeypatch.setattr(_walks, "BLOCK_ELEMENTS", 4 * N)
    among = explain(model, torch.cat([ONES, 0 * ONES]))
    torch.testing.assert_close(among.values, torch.cat([alone.values, 0 * ONES]))
    torch.testing.assert_close(among.std_error[:1], alone.std_error)


def test_the_margins_cover_the_mean_of_other_seeds():
    model = quadratic(random_pairs())
    runs = [explain(model, seed=seed) for seed in range(20)]
    values, margins = (torch.cat([getattr(r, name) for r in runs]) for name in ("values", "margin"))
    assert ((values - values.mean(0)).abs() <= margins).double().mean() > 0.9
    assert margins.mean() < 4 * values.std(0).mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 1}, "a stride from 2 to 12"),
        ({"stride": 13}, "a stride from 2 to 12"),
        ({"inputs": ONES[:, :9], "stride": 2}, "Pass estimator='gradient'"),
        ({"stride": 1, "pairs": True}, "nor pairs"),
    ],
)
def test_it_is_refused_where_it_has_no_meaning(options, message):
    with pytest.raises(ValueError, match=message):
        explain(lambda x: x.sum(1), **options)


def test_it_is_refused_for_shapley_values():
    with pytest.raises(ValueError, match="neither Shapley"):
        InteractionShapleySampling(torch.sum).attribute(ONES, estimator="steady_gradient", stride=5)
