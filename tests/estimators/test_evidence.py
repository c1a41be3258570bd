"""Sufficient and necessary sets, against a search by brute force."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from captum_api import Explanation
from captum_api.estimators import Settings, with_findings
from captum_api.game import Game
from naive import API, CLASSES, SHAPLEY, Recorder

PAIRS = [(2, 17), (5, 29), (11, 12)]


def either_and(x):
    return x[:, :2].amax(1) * x[:, 2]


def any_pair(x):
    return torch.stack([x[:, i] * x[:, j] for i, j in PAIRS]).amax(0)


def criteria(v, n, share):
    everything = frozenset(range(n))

    def is_sufficient(s):
        return (v(set(s)) - v(set())) / (v(everything) - v(set())) >= share

    return is_sufficient, lambda s: not is_sufficient(everything - set(s))


def brute_force(passes, n):
    passing = [s for s in naive.subsets(range(n)) if passes(s)]
    return [tuple(sorted(s)) for s in passing if not any(other < s for other in passing)]


def assert_checked(evidence, v, n):
    kinds = evidence.sufficient, evidence.necessary
    for sets, passes in zip(kinds, criteria(v, n, evidence.share), strict=True):
        assert sets and len(set(sets)) == len(sets) and sets == sorted(sets, key=len)
        for members in sets:
            assert passes(members)
            assert not any(passes(set(members) - {i}) for i in members)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("estimator", naive.ESTIMATORS)
@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_either_of_two_and_a_third(cls, estimator):
    found = cls(either_and).explain(torch.ones(1, 3), estimator=estimator, evidence=True)
    (evidence,) = found.evidence
    assert evidence.sufficient == [(0, 2), (1, 2)] and evidence.necessary == [(2,), (0, 1)]
    assert (evidence.complete, evidence.share) == (estimator == "exact", 0.8)


@given(n=st.integers(1, 7), seed=st.integers(0, 999), share=st.floats(0.05, 1))
def test_exact_equals_brute_force(n, seed, share):
    model, v = naive.table_game(n, seed)
    found = API(model).explain(torch.ones(1, n), estimator="exact", evidence=share)
    expected = [brute_force(passes, n) for passes in criteria(v, n, share)]
    assert [found.evidence[0].sufficient, found.evidence[0].necessary] == expected
    assert found.evidence[0].complete and found.n_evaluations == 2**n


@settings(max_examples=15)
@given(n=st.integers(2, 9), seed=st.integers(0, 999), share=st.floats(0.05, 1))
def test_a_search_returns_only_what_holds_on_any_game(n, seed, share):
    model, v = naive.table_game(n, seed)
    options = {"estimator": "difference", "n_samples": 2, "seed": seed}
    assert_checked(
        SHAPLEY(model).explain(torch.ones(1, n), evidence=share, **options).evidence[0], v, n
    )


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("walks", [1, 25])
def test_three_planted_pairs_are_found_cheaply(cls, walks):
    plain, found = (
        cls(any_pair).explain(torch.ones(1, 30), n_samples=walks, seed=0, evidence=wanted)
        for wanted in (False, True)
    )
    assert found.evidence[0].sufficient == PAIRS and not found.evidence[0].complete
    assert all(len(set(s) & set(pair)) == 1 for s in found.evidence[0].necessary for pair in PAIRS)
    assert 0 < found.n_evaluations - plain.n_evaluations < 2000
    assert plain.evidence is None and torch.equal(plain.values, found.values)


def test_a_search_prefers_sets_that_share_no_member():
    found = SHAPLEY(lambda x: x.sum(1).clamp(max=3)).explain(torch.ones(1, 24), evidence=1)
    assert sorted(i for members in found.evidence[0].sufficient for i in members) == list(range(24))


@pytest.mark.parametrize("estimator", ["exact", "difference"])
def test_each_example_and_output_has_its_own(estimator):
    model, x = naive.network(9, outputs=2), torch.randn(3, 9, dtype=torch.float64)
    found = API(model).explain(x, estimator=estimator, n_samples=2, evidence=0.7)
    assert [len(outputs) for outputs in found.evidence] == [2, 2, 2]
    for example, output in [(b, t) for b in range(3) for t in range(2)]:

        def v(s, example=example, output=output):
            return model(x[example] * torch.tensor([i in s for i in range(9)]))[output].item()

        assert_checked(found.evidence[example][output], v, 9)
    assert found[2].evidence == found.evidence[2:]


def test_examples_share_the_calls_of_a_search():
    def further(rows):
        options = {"n_samples": 2, "seed": 0}
        counts = [API(any_pair).explain(rows, evidence=e, **options) for e in (False, True)]
        return counts[1].n_evaluations - counts[0].n_evaluations

    assert further(torch.rand(20, 30) + 0.5) < 3 * further(torch.ones(1, 30))


@pytest.mark.parametrize("estimator", ["exact", "difference"])
def test_an_output_that_does_not_change_has_none(estimator):
    method = API(lambda x: 5 + x[:, 0] - x[:, 1])
    found = method.explain(torch.tensor([[1.0, 1], [2, 0]]), estimator=estimator, evidence=True)
    assert (found.evidence[0].sufficient, found.evidence[0].necessary) == ([], [])
    assert found.evidence[1].sufficient == [(0,)] and "no evidence" in repr(found)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("direction", ["up", "auto"])
def test_an_output_that_falls_has_the_sets_of_its_opposite(cls, direction):
    options = {"n_samples": 2, "seed": 0, "direction": direction}
    found = cls(lambda x: 3 - any_pair(x)).explain(torch.ones(1, 30), evidence=True, **options)
    assert found.evidence[0].sufficient == PAIRS


def test_a_share_that_is_met_but_for_rounding_is_met():
    found = API(lambda x: x.sum(1)).explain(torch.tensor([[0.7, 0.3]]), evidence=0.7)
    assert found.evidence[0].sufficient == [(0,)]


def test_long_lists_are_cut_and_say_so():
    found = API(lambda x: x.sum(1)).explain(torch.ones(1, 10), estimator="exact", evidence=0.5)
    assert len(found.evidence[0].sufficient) == 100 and not found.evidence[0].complete


def test_the_search_keeps_within_the_budget():
    with pytest.warns(UserWarning, match="stopped at max_evaluations=70"):
        found = SHAPLEY(any_pair).explain(
            torch.ones(1, 30), n_samples=2, max_evaluations=70, evidence=True
        )
    assert found.n_evaluations == 70 and set(found.evidence[0].sufficient) <= set(PAIRS)


def test_it_is_printed_in_names_and_saved(tmp_path):
    found = API(either_and).explain(torch.ones(1, 3), feature_names=["a", "b", "c"], evidence=True)
    assert "enough for 80% of the change: {a + c} or {b + c}" in repr(found)
    assert "lost without: {c} or {a + b}" in repr(found)
    found.save(tmp_path / "file")
    assert Explanation.load(tmp_path / "file").evidence == found.evidence


@pytest.mark.parametrize("share", [0, -0.5, 80, float("nan"), "yes"])
def test_a_bad_share_is_refused_before_any_work(share):
    with pytest.raises((ValueError, TypeError), match="evidence is"):
        API(model := Recorder(either_and)).explain(torch.ones(1, 3), evidence=share)
    assert not model.calls


@pytest.mark.filterwarnings("ignore:The model has dropout")
def test_a_noisy_model_cannot_check_evidence():
    with pytest.raises(ValueError, match="different outputs"):
        API(lambda x: x.sum(1) + torch.rand(len(x))).explain(torch.ones(1, 3), evidence=True)


@pytest.mark.parametrize("exact", [False, True])
def test_it_can_be_added_to_values_from_elsewhere(exact):
    class Rows(Game):
        n_features, shape = 3, (2,)

        def values(self, coalitions, on_batch=None):
            return torch.stack([either_and(coalitions.float()), coalitions[:, 1].float()], 1)

    guide = API(either_and).explain(torch.ones(2, 3))
    found = with_findings(Rows(), guide, Settings(evidence=True), exact=exact).evidence
    assert [own.sufficient for own in found] == [[(0, 2), (1, 2)], [(1,)]]
    assert found[0].complete == exact
