"""The roles of sources, on games whose roles are known."""

import random

import pytest
import torch

import naive
from captum_api.estimators import Settings
from captum_api.explanation.subjects import Answer
from captum_api.game import Game
from captum_api.text._answer import _PREFERENCES
from captum_api.text._roles import estimate_with_roles

NEEDED, BACKED_UP, AGAINST, UNUSED = "needed", "backed up", "against", "unused"
# A log probability, up to a constant, of the first sources; their roles; their copies.
GAMES = {
    "a and (b or c)": (lambda a, b, c: 5 * (a & (b | c)), [NEEDED, *[BACKED_UP] * 2], [[1, 2]]),
    "three copies": (lambda a, b, c: 5 * (a | b | c), [BACKED_UP] * 3, [[0, 1, 2]]),
    "two facts": (lambda a, b, c, d: 5 * ((a | b) & (c | d)), [BACKED_UP] * 4, [[0, 1], [2, 3]]),
    "two false copies": (lambda a, b, c: 6 * a - 2 * (b | c), [NEEDED, AGAINST, AGAINST], []),
    "sources that cancel": (lambda a, b: 3 * a - 3 * b, [NEEDED, AGAINST], []),
    "an answer that falls": (lambda a, b: -4 * (a | b), [AGAINST] * 2, []),
    "the best copy has no cover": (lambda a, b: 4 * b + 5 * (a & ~b), [BACKED_UP] * 2, [[0, 1]]),
    "just necessary": (
        lambda a, b, c: 39 * (a | b) * (c + 3.5) / 22,
        [*[BACKED_UP] * 2, NEEDED],
        [[0, 1]],
    ),
    "half of a chain lowers the answer by itself": (
        lambda a, b: 5 * a - 6 * (b & ~a),
        [NEEDED, UNUSED],
        [],
    ),
    "nothing matters": (lambda a: 0.01 * a, [UNUSED], []),
}


class Sources(Game):
    def __init__(self, n, function):
        self.n_features, self.shape, self.function = n, (1,), function

    def values(self, coalitions, on_batch=None):
        return self.function(coalitions).double()[:, None] - 10


def explain(n, function, support="supported", **options):
    names, settings = list(map(str, range(n))), {"direction": "auto", "pairs": True} | options
    answer = Answer(
        texts=names,
        spans=torch.zeros(n, 3),
        question="?",
        answer="y",
        answer_spans=[(0, 1)],
        scale="log",
        support=[support],
        min_gain=2.0,
    )
    settings = Settings(preferences=_PREFERENCES, **settings)
    return estimate_with_roles(Sources(n, function), settings, names, answer)


def assert_right(name, n, seed, **options):
    function, roles, copies = GAMES[name]
    order = random.Random(seed).sample(range(n), n)
    noise = 0.01 * torch.randn(n, generator=torch.Generator().manual_seed(seed))

    def game(x):
        return function(*x[:, order[: len(roles)]].T) + x.float() @ noise

    e = explain(n, game, seed=seed, **options)
    assert [e.roles[0][i] for i in order] == roles + [UNUSED] * (n - len(roles))
    assert e.copies[0] == sorted(sorted(order[i] for i in group) for group in copies)
    values = game(torch.eye(n + 1, n) == 0)
    naive.close(e.leave_one_out[0], values[-1] - values[:-1])
    return e


@pytest.mark.parametrize("n", [5, 8, 20])
@pytest.mark.parametrize("name", GAMES)
def test_planted_roles(name, n):
    assert_right(name, n, seed=n, estimator="exact" if n == 5 else "difference")


@pytest.mark.parametrize("n", range(7, 13))
def test_a_and_either_of_two_in_every_seed(n):
    for seed in range(3):
        assert assert_right("a and (b or c)", n, seed).n_evaluations <= 1.5 * n**2


@pytest.mark.parametrize(("evidence", "false"), [(None, AGAINST), (0.8, UNUSED)])
def test_false_passages_that_cancel_a_true_one_are_never_needed(evidence, false):
    # SmolLM2's scores. Sources 0 and 3 are false, and one of them hurts more than both.
    scores = """-5.75 -11.41 -0.09 -4.57 -6.09 -11.94 -0.13 -4.96 -11.34 -11.55 -4.96 -4.66 -11.07
    -11.69 -5.66 -4.97 -6.08 -11.94 -0.15 -5.16 -6.58 -12.24 -0.15 -5.62 -11.51 -11.8 -6.04 -4.79
    -11.54 -11.69 -6.15 -4.67"""
    table = torch.tensor(list(map(float, scores.split())))
    e = explain(5, lambda x: table[(x * 2 ** torch.arange(5)).sum(1)], evidence=evidence)
    assert e.roles[0][:4] == [false, NEEDED, UNUSED, false]
    assert not evidence or {(0,), (3,)} <= set(e.evidence[0].necessary)


@pytest.mark.parametrize("n", [5, 8])
def test_copies_are_found_where_a_rival_keeps_them_from_taking_over(n):
    # Alone, each of a, b and c gives much. Beside the rival d, only a does.
    def game(x):
        a, b, c, d = x[:, :4].T
        return torch.where(d, 5 * a, 3.5 * (a | b | c) + 1.5 * a)

    assert explain(n, game, seed=0).roles[0][:4] == [NEEDED, BACKED_UP, BACKED_UP, UNUSED]


@pytest.mark.parametrize("n", [5, 8])
@pytest.mark.parametrize("support", ["unsupported", "from memory"])
def test_without_support_only_a_large_effect_against_is_a_role(n, support):
    def roles(harm):
        return explain(n, lambda x: x[:, 0] * 1.0 - harm * x[:, 1:3].any(1), support).roles[0]

    assert roles(1.5) == [UNUSED] * n
    assert roles(3) == [UNUSED, AGAINST, AGAINST] + [UNUSED] * (n - 3)


def test_the_last_check_keeps_to_the_budget():
    def game(x):
        return 5 * x[:, 0] - 6 * (x[:, 1:].any(1) & ~x[:, 0])

    with pytest.warns(UserWarning, match="search stopped"):
        assert explain(8, game, max_evaluations=53, seed=0).n_evaluations <= 53


def test_roles_need_no_pairs_and_agree_with_the_backups():
    e = assert_right("two facts", 9, 0, rule="shapley", pairs=False, backups=True)
    assert e.backup_groups == e.copies


def test_copies_that_were_screened_out_have_their_role():
    e = explain(20, lambda x: 5 * x[:, :5].any(1), screen=2, seed=0)
    assert len(e.screened_out) == 18 and e.copies == [[[0, 1, 2, 3, 4]]]


@pytest.mark.parametrize("seed", range(12))
def test_roles_contradict_neither_the_evidence_nor_leave_one_out(seed):
    n, share = 4 + seed % 5, [0.8, 0.5, 0.95][seed % 3]
    model = naive.network(n, seed=seed)
    e = explain(n, lambda x: 20 * model(x.double())[:, 0].detach(), evidence=share, seed=seed)
    roles, alone, evidence = e.roles[0], e.leave_one_out[0], e.evidence[0]
    expected = (NEEDED, BACKED_UP) if e.output > e.baseline_output else (AGAINST,)
    singles = [s[0] for s in evidence.sufficient + evidence.necessary if len(s) == 1]
    assert all(roles[i] in expected for i in singles)
    assert all(alone[i] > 0 for i in range(n) if roles[i] == NEEDED)
    assert roles[alone.abs().argmax()] != UNUSED
