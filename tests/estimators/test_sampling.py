"""Orders of arrival, stopping, seeds and budgets."""

import pytest
import torch

import naive
from captum_api.estimators.walks._walks import draw_round
from naive import API, CLASSES, ESTIMATORS, SHAPLEY, Recorder, close


@pytest.mark.parametrize("k", [1, 4, 5])
def test_every_latin_walk_is_uniform(k):
    generator, draws = torch.Generator().manual_seed(0), 600
    ranks = torch.stack(
        [draw_round("latin", k, 3, generator, torch.device("cpu")).ranks for _ in range(draws)]
    )
    for walk in (ranks @ torch.tensor([9, 3, 1])).T:
        counts = walk.unique(return_counts=True)[1]
        assert len(counts) == 6
        assert ((counts - draws / 6) ** 2 / (draws / 6)).sum() < 20.5  # χ² with 5 degrees, 0.1%


@pytest.mark.parametrize("k", [8, 9])
def test_latin_arrivals_fall_in_each_stratum(k):
    n = 20_000
    ranks = draw_round("latin", k, n, torch.Generator().manual_seed(0), torch.device("cpu")).ranks
    early = (ranks[: k // 2 * 2] / n).sort(0).values[: k // 2]
    middles = (torch.arange(k // 2)[:, None] + 0.5) / (k // 2 * 2)
    assert ((early - middles).abs() < 0.5 / 8 + 0.02).all()


@pytest.mark.parametrize("cls", CLASSES)
def test_latin_has_less_error_than_iid(cls):
    method, x = cls(naive.network(10, gain=1.5)), torch.randn(8, 10, dtype=torch.float64)
    exact = method.attribute(x, estimator="exact")

    def error(sampler):
        runs = [
            method.attribute(x, estimator="difference", sampler=sampler, n_samples=8, seed=seed)
            for seed in range(10)
        ]
        return (torch.stack(runs) - exact).square().mean()

    assert error("latin") < error("iid") / 1.5


def test_one_walk_has_no_known_error():
    found = SHAPLEY(naive.max_game).explain(torch.ones(1, 8), n_samples=1)
    assert found.std_error.isnan().all()
    assert found.values.sum() == 11


def test_tolerance_stops_when_every_example_meets_it():
    method, x = SHAPLEY(naive.network(20)), torch.randn(3, 20, dtype=torch.float64)
    loose, tight = (
        method.explain(x, target=0, n_samples=5000, tolerance=t, seed=0) for t in (0.1, 0.02)
    )
    assert loose.n_samples < tight.n_samples < 5000
    assert (tight.std_error.amax(1) <= 0.02 * tight.values.abs().amax(1)).all()
    assert 13 * tight.n_samples < tight.n_evaluations <= 2 + 19 * tight.n_samples


def test_tolerance_warns_at_the_cap():
    with pytest.warns(UserWarning, match="not reached within n_samples=25"):
        found = SHAPLEY(naive.network(20)).explain(torch.randn(1, 20).double(), tolerance=1e-4)
    assert found.n_samples == 25


def test_tolerance_stops_on_a_constant_model():
    found = SHAPLEY(lambda x: 0 * x.sum(1)).explain(torch.ones(1, 20), n_samples=99, tolerance=0.1)
    assert found.n_samples == 16


@pytest.mark.parametrize(
    "options",
    [*({"estimator": e} for e in ESTIMATORS), {"tolerance": 0.2, "n_samples": 999, "stride": 2}],
)
def test_progress_bar_reaches_the_end(options, capsys):
    API(naive.network(9)).attribute(torch.randn(1, 9).double(), show_progress=True, **options)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.split("\r")[-1].startswith(
        "Aggregated Positive Interactions attribution: 100%"
    )


def test_seeds():
    method, x = SHAPLEY(naive.network(12)), torch.randn(1, 12).double()
    state = torch.get_rng_state()
    assert torch.equal(method.attribute(x, seed=5), method.attribute(x, seed=5))
    assert not torch.equal(method.attribute(x, seed=5), method.attribute(x, seed=6))
    assert torch.equal(state, torch.get_rng_state())
    first, second = method.attribute(x), method.attribute(x)
    torch.set_rng_state(state)
    assert torch.equal(first, method.attribute(x))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("cls", CLASSES)
def test_result_depends_neither_on_batching_nor_on_other_examples(cls, estimator):
    method, x = cls(naive.network(6, 2)), torch.randn(3, 6).double()
    options = {"estimator": estimator, "seed": 1, "n_samples": 6}
    whole = method.attribute(x, **options)
    for size in (1, 7):
        close(method.attribute(x, perturbations_per_eval=size, **options), whole, 1e-12)
    close(method.attribute(x[1:2], **options), whole[1:2], 1e-12)


@pytest.mark.parametrize(
    ("cls", "options", "count"),
    [
        (API, {"estimator": "exact"}, 2**9),
        (API, {"estimator": "difference"}, 11 + 4 * (36 - 1)),
        (SHAPLEY, {"estimator": "difference"}, 2 + 4 * 8),
        (API, {"estimator": "gradient"}, 11 + 4 * 8),
        (API, {"stride": 4}, 11 + 4 * 2),
    ],
)
def test_evaluations_are_as_planned_and_stacked_across_walks(cls, options, count):
    model, x = Recorder(naive.network(9)), torch.randn(1, 9).double()
    found = cls(model).explain(x, n_samples=4, max_evaluations=count, **options)
    assert 0.9 * count <= found.n_evaluations <= count  # Some coalitions come twice.
    # Three first calls, up to three rows for each batch that is checked, and a few gradients.
    checks = 3 + 3 * 3 + 8 * (found.estimator == "gradient")
    assert found.n_evaluations + 1 <= model.rows <= found.n_evaluations + checks
    assert sum(len(rows) > 1 for rows in model.calls) <= 3
    with pytest.raises(ValueError, match=f"needs {count} evaluations"):
        cls(model).explain(x, n_samples=4, max_evaluations=count - 1, **options)


def test_sampled_shapley_values_have_parts_only_with_pairs():
    method, x = SHAPLEY(naive.network(9)), torch.randn(1, 9).double()
    plain = method.explain(x, seed=0)
    assert plain.solo is plain.positive is plain.negative is plain.positive_pairs is None
    paired = method.explain(x, seed=0, pairs=True, estimator="difference")
    close(paired.values, plain.values, 1e-12)
    close(
        paired.solo + (paired.positive_pairs + paired.negative_pairs).sum(-1), plain.values, 1e-12
    )
