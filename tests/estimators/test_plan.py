"""One function says what will run and what it may spend, and the run keeps to that."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_api.estimators import Preferences, Settings, estimate, make_plan
from captum_api.game import Game

SLOW = Preferences(fit="own", evaluations=2000, walks=(2, 24))
TABLE = Preferences(fit="shared", exact=1024)


class Saturating(Game):
    shape, result_dtype = (1,), torch.float64

    def __init__(self, n, example_size=0):
        self.n_features, self.example_size, self.calls = n, example_size, 0

    def values(self, coalitions, on_batch=None):
        self.calls += len(coalitions)
        weights = torch.linspace(-0.5, 1, self.n_features, dtype=torch.float64)
        return (coalitions.double() @ weights).tanh()[:, None]


@pytest.mark.parametrize(
    ("n", "size", "options", "expected"),
    [
        (10, 999, {}, "exact"),
        (11, 999, {}, "difference"),
        (24, 999, {}, "difference"),
        (25, 256, {}, "difference"),
        (25, 257, {}, "flips"),
        (25, 257, {"pairs": True}, "difference"),
        (400, 0, {}, "flips"),
        (7, 0, {"rule": "shapley"}, "exact"),
        (8, 0, {"rule": "shapley"}, "difference"),
        (400, 999, {"rule": "shapley"}, "difference"),
        (30, 0, {"rule": "shapley", "estimator": "best"}, "posterior"),
        (30, 0, {"rule": "shapley", "estimator": "best", "sampler": "iid"}, "difference"),
        (30, 0, {"rule": "shapley", "preferences": SLOW}, "posterior"),
        (45, 0, {"preferences": SLOW}, "posterior"),
        (46, 0, {"preferences": SLOW}, "flips"),
        (25, 0, {"preferences": replace(SLOW, fit_share=0.25)}, "flips"),
        (10, 0, {"rule": "shapley", "preferences": TABLE}, "exact"),
        (11, 0, {"rule": "shapley", "preferences": TABLE}, "surrogate"),
        (5, 0, {"estimator": "flips"}, "flips"),
    ],
    ids=str,
)
def test_the_choice(n, size, options, expected):
    game = Saturating(n, size)
    assert make_plan(game, Settings(**options)).values.kind.name == expected
    assert game.calls == 0


@pytest.mark.parametrize("preferences", [Preferences(), SLOW, TABLE])
@pytest.mark.parametrize("rule", ["api", "shapley"])
def test_naming_the_default_number_of_walks_changes_nothing(rule, preferences):
    for n in (3, 8, 10, 11, 15, 30, 70, 300):
        options = {"rule": rule, "preferences": preferences}
        usual = make_plan(Saturating(n), Settings(**options)).values
        named = make_plan(Saturating(n), Settings(n_samples=usual.walks, **options)).values
        assert (named.kind, named.evaluations) == (usual.kind, usual.evaluations)


@given(
    n=st.integers(1, 30),
    budget=st.integers(1, 3000),
    walks=st.integers(1, 9),
    rule=st.sampled_from(["api", "shapley"]),
    estimator=st.sampled_from(["auto", "difference", "flips"]),
)
def test_a_run_spends_no_more_than_its_plan(n, budget, walks, rule, estimator):
    game = Saturating(n)
    settings = Settings(rule=rule, estimator=estimator, n_samples=walks, max_evaluations=budget)
    try:
        plan = make_plan(game, settings)
    except ValueError as refusal:
        assert f"max_evaluations is {budget:,}" in str(refusal) and game.calls == 0
    else:
        assert estimate(game, settings).n_evaluations == game.calls <= plan.evaluations <= budget


@pytest.mark.parametrize("preferences", [SLOW, TABLE])
@pytest.mark.parametrize("rule", ["api", "shapley"])
@pytest.mark.parametrize(("n", "budget"), [(10, 200), (20, 1000), (60, 600)])
def test_a_task_spends_less_than_it_would_under_a_lower_budget(n, budget, rule, preferences):
    settings = Settings(rule=rule, preferences=preferences, max_evaluations=budget)
    assert budget / 3 < make_plan(Saturating(n), settings).evaluations <= budget


def test_a_fit_that_cannot_run_gives_way_to_walks_and_says_so():
    found = estimate(Saturating(20), Settings(rule="shapley", estimator="surrogate", n_samples=2))
    assert found.estimator == "difference" and "at least 4 walks" in repr(found)


def test_an_unknown_estimator_is_refused():
    with pytest.raises(ValueError, match=r"estimator.*'flip'.*flips"):
        make_plan(Saturating(5), Settings(estimator="flip"))
