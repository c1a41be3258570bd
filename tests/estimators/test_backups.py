"""Backups, against their definition tried on every set."""

import random
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from captum_api import Explanation, LayerInteractionShapleySampling
from captum_api.tables import explain_table
from captum_api.text import explain_parts
from naive import API, CLASSES, SHAPLEY, Recorder

WALKS = {"estimator": "difference", "n_samples": 2, "seed": 0}
BOTH_WAYS = pytest.mark.parametrize(
    "options", [{"estimator": "exact"}, WALKS], ids=["table", "search"]
)


def either_and(x):
    return x[:, :2].amax(1) * x[:, 2]


def as_game(model, x, output=()):
    return lambda s: model(x * torch.tensor([i in s for i in range(x.shape[1])]))[0][output].item()


class Definition:
    def __init__(self, v, n, share=0.1):
        self.v, self.all, self.share = v, frozenset(range(n)), share
        self.change = v(self.all) - v(frozenset())

    def cost(self, removed):
        return (self.v(self.all) - self.v(self.all - set(removed))) / self.change

    def loss(self, i, cover):
        return self.cost({*cover, i}) - self.cost(cover)

    def holds(self, i, cover):
        loss = self.loss(i, cover)
        return (
            loss >= max(self.share, 2 * self.cost({i}))
            and -0.1 <= self.cost(cover) <= max(0.1, loss)
            and all(self.loss(i, set(cover) - {j}) <= 0.9 * loss for j in cover)
        )

    def best_covers(self):
        covers = {
            i: [c for c in naive.subsets(self.all - {i}) if self.holds(i, c)] for i in self.all
        }
        return {
            i: tuple(sorted(min(own, key=lambda c, i=i: (len(c), -self.loss(i, c)))))
            for i, own in covers.items()
            if own
        }

    def check(self, backups):
        assert len({backup.feature for backup in backups}) == len(backups)
        assert [abs(b.loss) for b in backups] == sorted(
            (abs(b.loss) for b in backups), reverse=True
        )
        for b in backups:
            assert b.feature not in b.cover and self.holds(b.feature, b.cover)
            expected = [self.loss(b.feature, b.cover), self.cost(b.cover)]
            assert [b.loss / self.change, b.cost / self.change] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("estimator", [*naive.ESTIMATORS, "auto"])
@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_either_of_two_and_a_third(cls, estimator):
    e = cls(either_and).explain(torch.ones(1, 3), estimator=estimator, backups=True)
    assert [(b.feature, b.cover, b.loss, b.cost) for b in e.backups[0]] == [
        (0, (1,), 1, 0),
        (1, (0,), 1, 0),
    ]
    assert e.backup_groups == [[[0, 1]]] and e.leave_one_out.tolist() == [[0, 0, 1]]


@given(n=st.integers(1, 6), seed=st.integers(0, 999), share=st.floats(0.02, 1))
def test_exact_equals_brute_force(n, seed, share):
    model, v = naive.table_game(n, seed)
    e = API(model).explain(torch.ones(1, n).double(), estimator="exact", backups=share)
    definition = Definition(v, n, share)
    definition.check(e.backups[0])
    assert {b.feature: b.cover for b in e.backups[0]} == definition.best_covers()
    assert e.n_evaluations == 2**n


@settings(max_examples=12)
@given(n=st.integers(5, 8), seed=st.integers(0, 999), share=st.floats(0.02, 1))
def test_a_search_lists_only_what_holds_on_any_game(n, seed, share):
    model, v = naive.table_game(n, seed)
    e = SHAPLEY(model).explain(torch.ones(1, n).double(), backups=share, **WALKS)
    Definition(v, n, share).check(e.backups[0])
    everything = set(range(n))
    naive.close(e.leave_one_out[0], [v(everything) - v(everything - {i}) for i in range(n)])


GAMES = {
    "a weaker copy": (lambda a, b, *_: a.maximum(0.85 * b), [[0, 1]]),
    "a copy behind two": (lambda a, b, c, *_: a.maximum(0.85 * b).maximum(0.55 * c), [[0, 1, 2]]),
    "two that both matter": (lambda a, b, *_: 0.8 * a.maximum(b) + 0.2 * a * b, [[0, 1]]),
    "either of two teams": (lambda a, b, c, d, _: (a * b).maximum(c * d), [[0, 1, 2, 3]]),
    "two facts": (lambda a, b, c, d, _: a.maximum(b) * c.maximum(d), [[0, 1], [2, 3]]),
    "three of five": (lambda *x: (sum(x) >= 3).double(), [[0, 1, 2, 3, 4]]),
    "copies that cancel": (lambda a, b, c, d, e: a.maximum(b) - c.maximum(d) + e, [[0, 1]]),
    "an additive opponent": (lambda a, b, c, *_: a.maximum(b) - 0.5 * c, [[0, 1]]),
    "an output that falls": (lambda a, b, c, *_: -a.maximum(b) * c, [[0, 1]]),
    "a sum": (lambda *x: sum(x), []),
}


@BOTH_WAYS
@pytest.mark.parametrize("name", GAMES)
@settings(max_examples=4)
@given(order=st.permutations(range(9)))
def test_the_groups_of_small_games(name, options, order):
    function, groups = GAMES[name]
    x = torch.ones(1, 9).double()

    def model(x):
        return function(*x[:, order[:5]].T) + 0.002 * x.sum(1)

    e = SHAPLEY(model).explain(x, backups=True, **options)
    Definition(as_game(model, x), 9).check(e.backups[0])
    assert e.backup_groups[0] == sorted(sorted(order[i] for i in group) for group in groups)
    assert len(e.backups[0]) == sum(map(len, groups))


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("seed", range(3))
def test_planted_groups_among_sixty_are_found_whole_and_cheaply(cls, seed):
    chance, x = random.Random(seed), torch.ones(1, 60).double()
    order = chance.sample(range(60), 60)
    groups = [sorted(order.pop() for _ in range(chance.randint(2, 5))) for _ in range(3)]
    parts, small = [*groups, [order.pop()]], torch.linspace(-0.01, 0.02, len(order)).double()

    def model(x):
        return torch.stack([x[:, part].amax(1) for part in parts]).prod(0) + x[:, order] @ small

    plain, e = (cls(model).explain(x, backups=wanted, **WALKS) for wanted in (False, True))
    Definition(as_game(model, x), 60).check(e.backups[0])
    assert e.backup_groups[0] == sorted(groups)
    assert e.n_evaluations - plain.n_evaluations <= 15 * 60
    assert plain.backups is plain.leave_one_out is None and torch.equal(plain.values, e.values)


@BOTH_WAYS
def test_each_example_and_output_has_its_own(options):
    x = torch.rand(3, 7, generator=torch.Generator().manual_seed(0)).double()
    x[2, :4] = 0

    def model(x):
        return torch.stack([torch.tanh(4 * x[:, :4].sum(1)), -torch.tanh(4 * x[:, 3:].sum(1))], 1)

    e = API(model).explain(x, backups=True, **options)
    assert e.backups[2][0] == [] and e[1].backups == e.backups[1:2]
    for example, output in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 1)]:
        assert e.backups[example][output]
        Definition(as_game(model, x[[example]], output), 7).check(e.backups[example][output])


def test_a_layer_a_table_and_a_text_have_backups():
    layer, rows = torch.nn.Identity(), torch.ones(1, 3).numpy()
    in_layer = LayerInteractionShapleySampling(lambda x: either_and(layer(x)), layer)
    found = [
        in_layer.explain(torch.ones(1, 3), backups=True),
        explain_parts(
            lambda ts: [("a" in t or "b" in t) * ("c" in t) for t in ts], "a b c", backups=True
        ),
        *(
            explain_table(lambda t: t[:, :2].max(1) * t[:, 2], rows, 0 * rows, backups=True, **own)
            for own in ({}, {"rule": "shapley", **WALKS})
        ),
    ]
    for e in found:
        assert e.backup_groups == [[[0, 1]]] and e.leave_one_out.tolist() == [[0, 0, 1]]


def test_a_long_cover_is_cut_in_print():
    e = API(lambda x: x.amax(1)).explain(torch.ones(1, 8), backups=True, estimator="exact")
    assert "0 backs up 1 and 2 and 3 and 4 others: it is worth 0 beside them" in repr(e)


def test_backups_and_evidence_share_their_evaluations():
    def further(**wanted):
        method = API(lambda x: x[:, :3].amax(1) * x[:, 3:6].amax(1))
        return method.explain(torch.ones(1, 12), **wanted, **WALKS).n_evaluations

    apart = further(evidence=True) + further(backups=True) - further()
    assert further() < further(evidence=True, backups=True) < apart


def test_the_budget_holds_for_all_steps_together():
    method, x = SHAPLEY(lambda x: x[:, :5].amax(1)), torch.ones(1, 30)
    with pytest.raises(ValueError, match="max_evaluations is 70"):
        method.explain(x, backups=True, max_evaluations=70, **WALKS)
    with pytest.warns(UserWarning, match="stopped at max_evaluations=95"):
        e = method.explain(x, backups=True, evidence=True, max_evaluations=95, **WALKS)
    assert e.n_evaluations == 95
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        e = method.explain(x, backups=True, max_evaluations=500, **WALKS)
    assert e.backup_groups == [[[0, 1, 2, 3, 4]]]


def test_it_is_printed_in_words_and_saved(tmp_path):
    names = ["radius", "perimeter"]
    method = API(lambda x: 0.2 * x.amax(1) + 0.01 * x.prod(1))
    e = method.explain(torch.ones(1, 2), feature_names=names, backups=True)
    assert "radius backs up perimeter: it is worth 0.01 beside it, and 0.2 without it" in repr(e)
    e.save(tmp_path / "file")
    assert Explanation.load(tmp_path / "file").backups == e.backups


@pytest.mark.parametrize("share", [0, -0.5, 10, float("nan"), "yes"])
def test_a_bad_share_is_refused_before_any_work(share):
    with pytest.raises((ValueError, TypeError), match="backups is"):
        API(model := Recorder(either_and)).explain(torch.ones(1, 3), backups=share)
    assert not model.calls


@pytest.mark.filterwarnings("ignore:The model")
def test_a_noisy_model_cannot_check_backups():
    with pytest.raises(ValueError, match=r"different outputs.*backups"):
        SHAPLEY(lambda x: x.sum(1) + torch.rand(len(x))).explain(torch.ones(1, 3), backups=True)
