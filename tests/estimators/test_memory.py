"""No coalition is evaluated twice, within a bound on memory."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import naive
from captum_api.estimators import Settings, estimate
from captum_api.estimators.runtime import _cached_game, _memory
from captum_api.game import Game


class CountingGame(Game):
    shape, result_dtype, slope_obstacle, has_useful_slopes = (1,), torch.float64, None, True

    def __init__(self, n):
        self.n_features, self.model = n, naive.network(n)
        self.forward, self.backward = [], []

    def values(self, coalitions, on_batch=None):
        self.forward += map(tuple, coalitions.tolist())
        return self.model(coalitions.double()).detach()

    def slopes(self, coalitions, on_batch=None):
        self.backward += map(tuple, coalitions.tolist())
        values = self.model(x := coalitions.double().requires_grad_())
        return values.detach(), torch.autograd.grad(values.sum(), x)[0][:, None]


@pytest.mark.parametrize("n", [8, 70])
@pytest.mark.parametrize(
    "options",
    [
        {"estimator": "difference", "n_samples": 4},
        {"estimator": "difference", "rule": "shapley", "n_samples": 40},
        {"estimator": "surrogate", "rule": "shapley", "n_samples": 8},
        {"estimator": "gradient", "n_samples": 20},
        {"estimator": "gradient", "n_samples": 20, "stride": 2, "shapley_samples": 8},
    ],
    ids=str,
)
def test_once_across_walks_rules_and_evidence(n, options):
    found = estimate(game := CountingGame(n), Settings(evidence=True, **options))
    for seen in (game.forward, game.backward):
        assert len(seen) == len(set(seen))
    assert found.n_evaluations == len(game.forward) + len(game.backward)
    assert found.shapley.sum().item() == pytest.approx(
        (found.output - found.baseline_output).item()
    )


def test_a_full_memory_changes_the_cost_alone(monkeypatch):
    settings = Settings(estimator="difference", n_samples=300, seed=0, evidence=True)
    roomy = estimate(CountingGame(8), settings)
    monkeypatch.setattr(_cached_game, "VALUE_BYTES", 5000)
    tight = estimate(CountingGame(8), settings)
    naive.close(tight.values, roomy.values, 1e-12)
    assert tight.evidence == roomy.evidence and roomy.n_evaluations <= 2**8 < tight.n_evaluations


@given(
    n=st.integers(1, 20),
    room=st.integers(0, 5000),
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=6),
)
def test_it_gives_what_the_evaluation_would(n, room, sizes):
    memory, powers = _memory.Memory(room), 2.0 ** torch.arange(n)[:, None]
    for size in sizes:
        rows = torch.rand(size, n) < 0.1
        assert torch.equal(
            memory.recall(rows, lambda new: new.float() @ powers), rows.float() @ powers
        )
