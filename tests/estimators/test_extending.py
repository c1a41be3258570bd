"""A new game, rule or estimator needs nothing but its own definition."""

from functools import cache

import pytest
import torch

import naive
from captum_api.estimators import RULES, Rule, Settings, _plan, estimate
from captum_api.estimators._exact import Exact
from captum_api.game import Game


class NetworkGame(Game):
    """It has too many coalitions for the plan to take `exact` in place of what is named."""

    n_features, shape, result_dtype = 9, (1,), torch.float64
    model = naive.network(9).requires_grad_(False)

    def values(self, coalitions, on_batch=None):
        return self.model(coalitions.double())


@cache
def value(members):
    return NetworkGame().values(torch.tensor([[i in members for i in range(9)]])).item()


@cache
def parts():
    solo, positive, negative = naive.parts(lambda members: value(frozenset(members)), 9)
    return solo, positive.sum(1), negative.sum(1)


def check(settings, expected):
    found = estimate(NetworkGame(), settings)
    assert found.estimator == settings.estimator
    assert ((found.values[0] - expected).abs() <= 2 * found.margin[0] + 1e-12).all()
    assert (found.values[0] - expected).norm() < 0.25 * expected.norm()


@pytest.mark.parametrize("name", ["exact", "difference", "surrogate", "posterior"])
def test_a_game_of_values_alone_serves_every_estimator_that_needs_no_slopes(name):
    check(Settings(rule="shapley", estimator=name, n_samples=24, seed=0), sum(parts()))


def test_and_is_refused_by_one_that_does():
    with pytest.raises(ValueError, match="no gradient"):
        estimate(NetworkGame(), Settings(estimator="gradient"))


@pytest.mark.parametrize(("name", "walks"), [("exact", 1), ("difference", 64), ("posterior", 4)])
def test_a_rule_is_one_record(name, walks, monkeypatch):
    monkeypatch.setitem(RULES, "half", Rule("Half", along=1, against=0.5))
    solo, positive, negative = parts()
    settings = Settings(rule="half", estimator=name, n_samples=walks, seed=0)
    check(settings, solo + positive + negative / 2)


def test_auto_asks_a_new_estimator(monkeypatch):
    class Cheaper(Exact):
        name = "cheaper"

        def cost(self):
            return super().cost()[0] - 1, 0

    monkeypatch.setattr(_plan, "ESTIMATORS", [*_plan.ESTIMATORS, Cheaper])
    assert estimate(NetworkGame(), Settings()).estimator == "cheaper"
