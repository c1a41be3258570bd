"""Each estimator against the definitions."""

from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
from captum_api.estimators.runtime import _cached_game
from captum_api.estimators.walks import _walks
from naive import API, CLASSES, SHAPLEY, close

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("game", "shapley", "api"),
    [
        (naive.max_game, [0.25, 0.25, 0.25, 3.25, 1.5, 1.5, 1.5, 2.5], [1, 1, 1, 4, 6, 6, 6, 7]),
        (naive.sigmoid_game, [2.5078, 2.4922, 3.7336, 0.1754], [4.9909, 4.9753, 3.8080, 0.2498]),
        (lambda x: -x[:, 0] * x[:, 1], [-0.5, -0.5], [0, 0]),
    ],
)
def test_reference_values_to_four_decimals(game, shapley, api):
    x = torch.ones(1, len(api))
    close(API(game).attribute(x)[0], api, atol=5.1e-5)
    close(SHAPLEY(game).attribute(x, estimator="exact")[0], shapley, atol=5.1e-5)


def test_unclipped_gradient_converges_to_its_known_bias():
    values = SHAPLEY(naive.sigmoid_game).attribute(
        torch.ones(1, 4), estimator="gradient", n_samples=4000
    )
    close(values[0], [-3.673, -2.497, 3.802, 0.177], atol=0.01)


@given(st.integers(1, 6), seeds)
def test_exact_equals_the_formulas(n, seed):
    model, v = naive.table_game(n, seed)
    solo, positive, negative = naive.parts(v, n)
    found = API(model).explain(torch.ones(1, n), estimator="exact", pairs=True)
    close(found.solo[0], solo, 1e-12)
    close(found.positive_pairs[0], positive, 1e-12)
    close(found.negative_pairs[0], negative, 1e-12)
    close(found.values[0], solo + positive.sum(1), 1e-12)
    close(found.shapley[0], naive.shapley(v, n), 1e-12)
    assert (found.std_error == 0).all()
    assert (found.values >= found.shapley - 1e-12).all()
    assert (found.n_samples, found.n_evaluations) == (0, 2**n)


@pytest.mark.parametrize("sampler", ["latin", "iid"])
@pytest.mark.parametrize("cls", CLASSES)
def test_difference_converges_to_exact(cls, sampler):
    method, x = cls(naive.table_game(5, seed=1)[0]), torch.ones(1, 5)
    exact = method.explain(x, estimator="exact", pairs=True)
    found = method.explain(x, estimator="difference", sampler=sampler, n_samples=20_001, pairs=True)
    assert ((found.values - exact.values).abs() < 4 * found.std_error).all()
    assert found.std_error.max() < 0.025
    close(found.positive_pairs, exact.positive_pairs, 0.04)
    close(found.negative_pairs, exact.negative_pairs, 0.04)


@pytest.fixture
def orders(monkeypatch):
    """The orders of arrival that the library draws."""
    drawn, draw = [], _walks.draw_round

    def spy(*args):
        result = draw(*args)
        drawn.extend(result.ranks.argsort(1).tolist())
        return result

    monkeypatch.setattr(_walks, "draw_round", spy)
    return drawn


@pytest.fixture(params=[2**21, 20], ids=["one block", "tiny blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(_cached_game, "BLOCK_ELEMENTS", request.param)
    monkeypatch.setattr(_walks, "BLOCK_ELEMENTS", request.param)


@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_difference_equals_naive_walks(n, orders, blocks):
    model, v = naive.table_game(n, seed=2)
    found = API(model).explain(torch.ones(1, n), estimator="difference", n_samples=5, pairs=True)
    positive, negative = naive.walk_bookings(lambda s, i: v(s | {i}) - v(s), orders)
    close(found.positive_pairs[0], positive, 1e-12)
    close(found.negative_pairs[0], negative, 1e-12)
    close(found.values, found.solo + positive.sum(1), 1e-12)
    close(found.shapley, found.solo + found.positive + found.negative, 1e-12)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("sampler", ["latin", "iid"])
def test_gradient_equals_naive_algorithm_1(sampler, stride, orders, blocks):
    n, model = 7, naive.network(14)
    x, baseline = torch.randn(2, 1, 14, dtype=torch.float64)
    mask = torch.arange(14) % n

    def point(s):
        return torch.where(torch.isin(mask, torch.tensor(list(s))), x, baseline).requires_grad_()

    @cache
    def slope(s, i):
        (gradient,) = torch.autograd.grad(model(at := point(s)), at)
        return (gradient * (x - baseline))[0, mask == i].sum().item()

    options = {"estimator": "gradient", "sampler": sampler, "stride": stride, "seed": 3}
    found = API(model).explain(x, baseline, 0, None, mask, 5, pairs=stride == 1, **options)
    positive, negative = naive.walk_bookings(slope, orders, stride)
    solo = torch.cat([model(point({i})) - model(baseline) for i in range(n)]).detach()[:, 0]
    close(found.values[0], solo + positive.sum(1), 1e-12)
    approximate = SHAPLEY(model).attribute(x, baseline, 0, None, mask, 5, **options)
    close(approximate[0, :n], solo + (positive + negative).sum(1), 1e-12)
    if stride == 1:
        close(found.positive_pairs[0], positive, 1e-12)
        options["estimator"] = "difference"
        close(
            found.shapley, SHAPLEY(model).explain(x, baseline, 0, None, mask, 5, **options).values
        )
    else:
        assert found.shapley is None


def test_a_smaller_stride_comes_closer_to_single_steps():
    method, x = API(naive.network(48, width=32)), torch.randn(1, 48, dtype=torch.float64)
    maps = [
        method.attribute(x, target=0, estimator="gradient", stride=stride, n_samples=256)
        for stride in (1, 2, 6, 24)
    ]
    distances = [(coarse - maps[0]).norm() for coarse in maps[1:]]
    assert distances[0] < distances[1] < distances[2]


@given(st.integers(2, 7), seeds, st.sampled_from(["exact", "difference"]))
def test_api_equals_shapley_on_convex_games(n, seed, estimator):
    weights = torch.rand(n, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    x = torch.ones(1, n, dtype=torch.float64)
    api, shapley = (
        cls(lambda x: (x @ weights).exp()).attribute(x, estimator=estimator, seed=seed)
        for cls in CLASSES
    )
    close(api, shapley, 1e-9)


@given(
    st.integers(1, 12),
    st.integers(1, 9),
    seeds,
    st.sampled_from(naive.ESTIMATORS),
    st.sampled_from(["latin", "iid"]),
)
def test_shapley_values_add_up(n, walks, seed, estimator, sampler):
    model, x = naive.network(n, 2, seed=seed), torch.randn(3, n, dtype=torch.float64)
    found = SHAPLEY(model).explain(x, n_samples=walks, estimator=estimator, sampler=sampler)
    close(found.output, model(x).detach(), 1e-12)
    close(found.baseline_output, model(0 * x).detach(), 1e-12)
    close(found.shapley.sum(-1), found.output - found.baseline_output, 1e-12)


@pytest.mark.parametrize("estimator", naive.ESTIMATORS)
@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("batch", [None, 1, 3])
def test_background_is_the_mean_over_reference_rows(cls, estimator, batch):
    model, rows = naive.network(4, 2), torch.randn(5, 4, dtype=torch.float64)
    x, options = torch.randn(2, 4, dtype=torch.float64), {"estimator": estimator, "seed": 0}

    def averaged(present):
        return torch.stack([model(row + present * (x - row)) for row in rows]).mean(0)

    expected = cls(averaged).attribute(torch.ones_like(x), n_samples=4, **options)
    found = cls(model).attribute(
        x, background=rows, n_samples=4, perturbations_per_eval=batch, **options
    )
    close(found, expected, 1e-12)
