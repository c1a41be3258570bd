"""The surrogate estimator: unbiased, adding up, and with honest errors."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
from naive import API, SHAPLEY, close


def surrogate(model, x, **options):
    return SHAPLEY(model).explain(x, estimator="surrogate", **options)


@pytest.mark.parametrize("n", [5, 6])
def test_unbiased_on_a_game_that_no_surrogate_fits(n):
    model, v = naive.table_game(n, seed=4)
    runs = [surrogate(model, torch.ones(1, n), n_samples=4, seed=s).values[0] for s in range(250)]
    runs = torch.stack(runs)
    assert ((runs.mean(0) - naive.shapley(v, n)).abs() < 3.5 * runs.std(0) / 250**0.5).all()


@given(st.integers(1, 60), st.integers(4, 12), st.integers(0, 10**6))
def test_values_add_up(n, walks, seed):
    model, x = naive.network(n, 2, seed=seed), torch.randn(2, n).double()
    found = surrogate(model, x, n_samples=walks, seed=seed)
    close(found.values.sum(-1), (model(x) - model(0 * x)).detach(), 1e-8)


def test_less_error_than_walks_and_errors_that_cover_the_truth():
    errors, walk_errors, bounds, counts = [], [], [], []
    for seed in range(20):
        model, x = naive.network(11, seed=seed), torch.randn(1, 11).double()
        exact = SHAPLEY(model).attribute(x, estimator="exact")
        found = surrogate(model, x, seed=seed)
        errors.append(found.values - exact)
        walk_errors.append(SHAPLEY(model).attribute(x, seed=seed) - exact)
        bounds.append(found.margin)
        counts.append(found.n_evaluations)
    assert torch.cat(errors).norm() < 0.7 * torch.cat(walk_errors).norm()
    assert 0.90 <= (torch.cat(errors).abs() <= torch.cat(bounds)).double().mean() <= 0.99
    assert sum(counts) / 20 == pytest.approx(2 + 25 * 10, rel=0.04)


def test_tolerance_and_a_budget_that_covers_every_coalition():
    model, x = naive.network(14), torch.randn(1, 14).double()
    found = surrogate(model, x, n_samples=1000, tolerance=0.03)
    assert found.n_samples < 1000
    assert found.std_error.max() <= 0.03 * found.values.abs().max()
    assert surrogate(model, x, n_samples=1300).estimator == "exact"


def test_its_random_number_of_evaluations_stays_within_the_cap():
    model, x = naive.network(14), torch.randn(1, 14).double()
    for seed in range(30):
        assert surrogate(model, x, n_samples=6, max_evaluations=80, seed=seed).n_evaluations <= 80


@pytest.mark.parametrize(
    ("cls", "n", "options", "ran", "note"),
    [
        (API, 9, {"n_samples": 2}, "posterior", "surrogate gives only Shapley values"),
        (SHAPLEY, 513, {"n_samples": 4}, "difference", "to 512 features"),
        (SHAPLEY, 20, {"n_samples": 3}, "difference", "at least 4"),
        (
            SHAPLEY,
            20,
            {"feature_mask": torch.arange(40).view(2, 20)},
            "difference",
            "every example",
        ),
    ],
)
def test_where_it_cannot_run_the_result_says_what_did(cls, n, options, ran, note):
    x = torch.randn(2, n).double()
    found = cls(naive.network(n)).explain(x, estimator="surrogate", seed=0, **options)
    assert found.estimator == ran and note in found.run.note
