import random

import pytest
import torch
from torch.testing import assert_close

import naive
from captum_api.estimators import Preferences, Settings, estimate
from captum_api.game import Game
from captum_api.text import explain_parts

N = 40
ORDERS = pytest.mark.parametrize("order", [random.Random(s).sample(range(N), N) for s in range(4)])
ONE_WALK = {"rule": "shapley", "n_samples": 1}
WISH = {"screen": None, "preferences": Preferences(screen=(12, 8), walks=(2, 2))}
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
    "three of five": (5, lambda *x: sum(x) >= 3),
    "one or three together": (4, lambda a, b, c, d: a | (b & c & d)),
    "two pairs that cancel": (5, lambda a, b, c, d, e: a + 1.0 * (b & c) - 1.0 * (d & e)),
    "a pair and either of two": (4, lambda a, b, c, d: a & b & (c | d)),
    "one that only undermines": (3, lambda a, b, c: (a | b) * (1 - 0.5 * c)),
}


class Outputs(Game):
    def __init__(self, *functions):
        self.n_features, self.shape, self.functions = N, (1, len(functions)), functions
        self.evaluations = 0

    def values(self, coalitions, on_batch=None):
        self.evaluations += len(coalitions)
        return torch.stack([f(coalitions).double() for f in self.functions], 1)[:, None]


def screened(game, screen=8, seed=0, **options):
    return estimate(game, Settings(screen=screen, seed=seed, **options))


def kept(explanation):
    return set(range(N)) - set(explanation.screened_out)


@pytest.mark.parametrize("name", GAMES)
@ORDERS
def test_what_matters_survives_wherever_it_stands(name, order):
    size, function = GAMES[name]
    noise = 0.01 * torch.randn(N, generator=torch.Generator().manual_seed(0))
    game = Outputs(lambda x: function(*x[:, order[:size]].T) + x.float() @ noise)
    explanation = screened(game, **ONE_WALK)
    assert kept(explanation) >= set(order[:size])
    assert explanation.n_evaluations == game.evaluations <= 6 * N


def test_the_kept_features_get_the_values_of_their_own_game():
    def function(x):
        return 3 * ((x[:, 5] | x[:, 30]) & x[:, 17]) + 0.001 * x[:, 9]

    e = screened(Outputs(function), pairs=True)
    solo, positive, negative = naive.parts(lambda s: 3 * (1 in s and bool({0, 2} & s)), 3)
    places = [5, 17, 30]
    assert kept(e) == set(places) and e.screen_loss < 0.001 and e.note is None
    assert_close(e.values[0, 0, places], (solo + positive.sum(1)).float())
    assert_close(e.negative_pairs[0, 0][places][:, places], negative.float())
    assert e.values[0, 0, 9] == e.solo[0, 0, 9] == pytest.approx(0.001)
    assert float(e.output) == pytest.approx(3.001)
    assert_close(e.shapley.sum(-1) + e.unexplained, e.output - e.baseline_output)


def test_a_small_output_keeps_its_features_beside_a_large_one():
    game = Outputs(lambda x: 10 * x[:, :3].any(1), lambda x: x[:, 20] & x[:, 33])
    assert kept(screened(game)) == {0, 1, 2, 20, 33}


def test_copies_beyond_the_places_keep_their_credit():
    e = screened(Outputs(lambda x: x[:, :12].any(1)), 4)
    assert len(kept(e)) == 4
    assert e.values.flatten().tolist() == [1] * 12 + [0] * 28


@pytest.mark.parametrize("join", [torch.add, torch.maximum])
@ORDERS
def test_many_copies_do_not_crowd_out_a_pair(join, order):
    game = Outputs(lambda x: join(x[:, order[2:14]].any(1).int(), x[:, order[:2]].all(1).int()))
    e = screened(game, **ONE_WALK)
    assert kept(e) >= set(order[:2])


@ORDERS
def test_many_copies_do_not_crowd_out_their_partner(order):
    game = Outputs(lambda x: x[:, order[0]] & x[:, order[1:13]].any(1))
    e = screened(game, **ONE_WALK)
    assert order[0] in kept(e) and e.unexplained == 0


def test_a_constant_game():
    e = screened(Outputs(lambda x: torch.ones(len(x))))
    assert not e.values.any()


@pytest.mark.parametrize("budget", [20, 100, 160])
def test_too_small_a_budget_is_refused_before_any_work(budget):
    game = Outputs(lambda x: x[:, 0])
    with pytest.raises(ValueError, match="max_evaluations"):
        screened(game, n_samples=2, max_evaluations=budget)
    assert game.evaluations == 0


@pytest.mark.parametrize("name", list(GAMES)[9:13])
def test_eight_of_thirteen_parts_get_the_values_of_all(name):
    size, function = GAMES[name]
    members = "kbgme"[:size]

    def score(texts):
        return [float(function(*(letter in text for letter in members))) for text in texts]

    e = explain_parts(score, list("abcdefghijklm"), screen=8, estimator="exact", seed=0)
    solo, positive, _ = naive.parts(lambda s: score(["".join(members[i] for i in s)])[0], size)
    places = [ord(letter) - ord("a") for letter in members]
    naive.close(e.values[0, places], solo + positive.sum(1))
    assert len(e.screened_out) == 13 - size and e.screen_loss == 0


@pytest.mark.parametrize("join", [torch.sum, torch.all])
def test_a_wish_widens_where_a_cap_gives_the_share_that_was_lost(join):
    game = Outputs(lambda x: join(x[:, :12], 1))
    wide, capped = screened(game, **WISH), screened(game, n_samples=2)
    assert kept(wide) == set(range(12)) and wide.screen_loss == 0 and wide.note is None
    lost = 1 / 3 if join is torch.sum else 1
    assert len(kept(capped)) == 8 and capped.screen_loss == pytest.approx(lost)
    assert f"{lost:.0%} of the output's change. Raise screen" in repr(capped)
    assert screened(game, 12, n_samples=2).screen_loss == 0


def test_what_is_lost_counts_even_if_it_cancels():
    game = Outputs(lambda x: x[:, :2].all(1) * 1.0 - x[:, 2:4].all(1) * 1.0 + 2 * x[:, 4])
    e = screened(game, 1)
    assert e.unexplained == 0 and e.screen_loss == 0.5


def test_teams_that_cancel_in_the_whole_rest_are_found_in_its_halves():
    game = Outputs(lambda x: x[:, 0] + 1.0 * (x[:, 1:4].sum(1) > 1) - 1.0 * (x[:, 4:7].sum(1) > 1))
    assert (
        sum(kept(screened(game, seed=seed, **ONE_WALK)) == set(range(7)) for seed in range(5)) > 2
    )


def test_an_output_that_falls_is_screened_alike():
    e = screened(Outputs(lambda x: -1.0 * (x[:, 3] & (x[:, 9] | x[:, 20]))), direction="auto")
    assert kept(e) == {3, 9, 20} and e.direction == -1
    naive.close(e.values[0, 0, [3, 9, 20]], [-2 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize("budget", [230, 300, 600])
@pytest.mark.filterwarnings("ignore:The search stopped")
def test_the_budget_bounds_the_screen_the_values_and_the_searches_together(budget):
    game = Outputs(lambda x: x[:, :25].sum(1) >= 20)
    e = screened(game, **WISH, max_evaluations=budget, backups=True, evidence=True)
    assert e.n_evaluations == game.evaluations <= budget
    assert (e.screen_loss == 0) == (kept(e) >= set(range(25)))
