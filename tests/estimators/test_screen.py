import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import naive
from captum_api.estimators import Settings, estimate_screened
from captum_api.estimators.search._screen import most_evaluations
from captum_api.game import Game

N = 40
NAMES = [f"x{i}" for i in range(N)]
# Each takes the presence of the features that matter.
GAMES = {
    "three copies": (3, lambda a, b, c: a | b | c),
    "a pair": (2, lambda a, b: a & b),
    "three together": (3, lambda a, b, c: a & b & c),
    "two facts, each twice": (4, lambda a, b, c, d: (a | b) & (c | d)),
    "two facts, each thrice": (6, lambda a, b, c, d, e, f: (a | b | c) & (d | e | f)),
    "a pair behind one that is enough": (3, lambda a, b, c: a | (b & c)),
    "either of two pairs": (4, lambda a, b, c, d: (a & b) | (c & d)),
    "a helper of one that helps alone": (2, lambda a, b: a * (1 + b)),
    "a pair that helps one that helps alone": (3, lambda a, b, c: a * (1 + (b & c))),
    "one that only undermines": (3, lambda a, b, c: (a | b) * (1 - 0.5 * c)),
}


class Outputs(Game):
    def __init__(self, *functions):
        self.n_features, self.shape, self.functions = N, (1, len(functions)), functions
        self.evaluations = 0

    def values(self, coalitions, on_batch=None):
        self.evaluations += len(coalitions)
        return torch.stack([f(coalitions).double() for f in self.functions], 1)[:, None]


def kept(explanation):
    return set(range(N)) - set(explanation.screened_out)


@pytest.mark.parametrize("name", GAMES)
@settings(max_examples=10)
@given(order=st.permutations(range(N)))
def test_what_matters_survives_wherever_it_stands(name, order):
    size, function = GAMES[name]
    noise = 0.01 * torch.randn(N, generator=torch.Generator().manual_seed(0))
    game = Outputs(lambda x: function(*x[:, order[:size]].T) + x.float() @ noise)
    explanation = estimate_screened(game, Settings(rule="shapley", n_samples=1), 8, NAMES)
    assert kept(explanation) >= set(order[:size])
    assert explanation.n_evaluations == game.evaluations <= most_evaluations(N) + 9


def test_the_kept_features_get_the_values_of_their_own_game():
    def function(x):
        return 3 * ((x[:, 5] | x[:, 30]) & x[:, 17]) + 0.001 * x[:, 9]

    e = estimate_screened(Outputs(function), Settings(pairs=True), 8, NAMES)
    solo, positive, negative = naive.parts(lambda s: 3 * (1 in s and bool({0, 2} & s)), 3)
    places = [5, 17, 30]
    assert kept(e) == set(places) and e.feature_names == NAMES
    assert_close(e.values[0, 0, places], (solo + positive.sum(1)).float())
    assert_close(e.negative_pairs[0, 0][places][:, places], negative.float())
    assert e.values[0, 0, 9] == e.solo[0, 0, 9] == pytest.approx(0.001)
    assert float(e.output) == pytest.approx(3.001)
    assert_close(e.shapley.sum(-1) + e.unexplained, e.output - e.baseline_output)


def test_a_small_output_keeps_its_features_beside_a_large_one():
    game = Outputs(lambda x: 10 * x[:, :3].any(1), lambda x: x[:, 20] & x[:, 33])
    assert kept(estimate_screened(game, Settings(), 8, NAMES)) == {0, 1, 2, 20, 33}


def test_copies_beyond_the_places_keep_their_credit():
    e = estimate_screened(Outputs(lambda x: x[:, :12].any(1)), Settings(), 4, NAMES)
    assert len(kept(e)) == 4
    assert e.values.flatten().tolist() == [1] * 12 + [0] * 28


@pytest.mark.parametrize("join", [torch.add, torch.maximum])
@settings(max_examples=10)
@given(order=st.permutations(range(N)))
def test_many_copies_do_not_crowd_out_a_pair(join, order):
    game = Outputs(lambda x: join(x[:, order[2:14]].any(1).int(), x[:, order[:2]].all(1).int()))
    e = estimate_screened(game, Settings(rule="shapley", n_samples=1), 8, NAMES)
    assert kept(e) >= set(order[:2])


@given(order=st.permutations(range(N)))
def test_many_copies_do_not_crowd_out_their_partner(order):
    game = Outputs(lambda x: x[:, order[0]] & x[:, order[1:13]].any(1))
    e = estimate_screened(game, Settings(rule="shapley", n_samples=1), 8, NAMES)
    assert order[0] in kept(e) and e.unexplained == 0


def test_a_constant_game():
    e = estimate_screened(Outputs(lambda x: torch.ones(len(x))), Settings(), 8, NAMES)
    assert not e.values.any()


@pytest.mark.parametrize("budget", [20, 200, most_evaluations(N) + 10])
def test_too_small_a_budget_is_refused_before_any_work(budget):
    game = Outputs(lambda x: x[:, 0])
    with pytest.raises(ValueError, match="max_evaluations"):
        estimate_screened(game, Settings(n_samples=2, max_evaluations=budget), 8, NAMES)
    assert game.evaluations == 0
