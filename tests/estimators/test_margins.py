"""`values ± margin` holds the exact value, also on games that are built to break it."""

from functools import cache

import pytest
import torch

import naive
from captum_api import text
from naive import API, CLASSES, SHAPLEY, close

W = torch.linspace(0.1, 1, 12).double()
ONES = torch.ones(1, 12).double()


def vetoed_pair(x):
    return x @ W + 5 * x[:, 0] * x[:, 1] * (1 - x[:, 2])


def vetoed_team(x):
    return x @ W + 5 * x[:, :3].prod(1) * (1 - x[:, 3:6]).prod(1)


def two_alternatives(x):
    return x[:, :2].amax(1) * x[:, 2:4].amax(1) + 0.02 * torch.tanh(x @ W - 3)


def maximum(x):
    return (x * W).amax(1) + 0.01 * torch.tanh(x @ W - 3)


def vote(x):
    return (x @ W**3 > (W**3).sum() / 2).double()


def blurred_vote(x):
    return vote(x) + 0.2 * torch.tanh(x @ (W - 0.5))


@cache
def exact(cls, game):
    return cls(game).attribute(ONES, estimator="exact")


def trials(cls, game, seeds, **options):
    """The misses and the margins, with a row for each seed."""
    runs = [cls(game).explain(ONES, seed=seed, **options) for seed in range(seeds)]
    misses = (torch.cat([run.values for run in runs]) - exact(cls, game)).abs()
    return misses, torch.cat([run.margin for run in runs])


def share_covered(misses, margins):
    return (misses <= margins + 1e-12).double().mean()


@pytest.mark.parametrize(
    ("cls", "game"),
    [
        *((API, game) for game in (vetoed_pair, two_alternatives, maximum, blurred_vote)),
        (SHAPLEY, vote),
    ],
)
def test_best_holds_the_truth_and_is_no_worse_than_walks(cls, game):
    misses, margins = trials(cls, game, 5 if cls is API else 12, estimator="best", n_samples=4)
    walked, _ = trials(cls, game, len(misses), estimator="difference", n_samples=4)
    assert share_covered(misses, margins) >= 0.85
    assert misses.norm() <= 1.5 * walked.norm()


def test_additive_features_gain_nothing_from_the_interactions_of_others():
    for seed in range(10):
        found = API(vetoed_pair).explain(ONES, estimator="best", n_samples=4, seed=seed)
        assert found.estimator == "difference" and "exactly 0" in found.run.note
        close(found.values[0, 3:], W[3:], 1e-12)


@pytest.mark.parametrize("estimator", ["posterior", "surrogate", "difference"])
def test_a_game_that_looks_additive_need_not_be(estimator):
    misses, margins = trials(SHAPLEY, vetoed_team, 8, estimator=estimator, n_samples=4)
    unseen = (misses[:, 3] - 5 / 60).abs() < 0.005
    assert unseen.any() and (misses <= margins)[unseen].all()
    assert share_covered(misses, margins) >= 0.85


def test_a_game_that_was_seen_whole_has_no_unseen_step():
    found = SHAPLEY(lambda x: x.sum(1)).explain(torch.ones(1, 2), estimator="difference")
    assert not found.margin.any()


def test_pairs_of_walks_that_agree_prove_nothing():
    def score(texts):
        return [float({"a", "b", "c"} <= set(words.split())) for words in texts]

    letters = " ".join("abcdefghijklmnopqrstuvwxyz")
    runs = [
        text.explain_parts(score, letters, estimator="difference", n_samples=6, seed=seed)
        for seed in range(10)
    ]
    values, margins = (
        torch.cat([getattr(e, k) for e in runs])[:, :3] for k in ("values", "margin")
    )
    assert (values == 0.5).any() and share_covered((values - 1 / 3).abs(), margins) >= 0.95


@pytest.mark.parametrize("walks", [4, 12])
@pytest.mark.parametrize("sampler", ["latin", "iid"])
@pytest.mark.parametrize("cls", CLASSES)
def test_walks_allow_for_steps_that_only_other_features_met(cls, sampler, walks):
    options = {"estimator": "difference", "sampler": sampler, "n_samples": walks}
    assert share_covered(*trials(cls, vote, 25, **options)) >= 0.85


@pytest.mark.parametrize("cls", CLASSES)
def test_small_features_keep_small_margins_beside_large_ones(cls):
    weights = torch.randn(12, 16).double() * torch.logspace(-3, 0, 12).double()[:, None]

    def game(x):
        return torch.tanh(x @ weights + 0.3).sum(1)

    misses, margins = trials(cls, game, 15, estimator="difference", n_samples=24)
    assert share_covered(misses, margins) >= 0.85
    assert margins[:, 0].median() < 0.01 * margins[:, -1].median()


@cache
def networks(cls):
    """Twelve games of 8 features as one call, and their exact values."""
    method, x = cls(naive.network(8, 3)), torch.randn(4, 8, generator=torch.manual_seed(0)).double()
    return method, x, method.attribute(x, estimator="exact")


@pytest.mark.parametrize(
    "options",
    [{"n_samples": 4}, {"n_samples": 7}, {"n_samples": 25}, {"n_samples": 2000, "tolerance": 0.1}],
)
@pytest.mark.parametrize("sampler", ["latin", "iid"])
@pytest.mark.parametrize("cls", CLASSES)
def test_walks_hold_the_truth_on_networks_and_are_not_far_too_wide(cls, sampler, options):
    method, x, truth = networks(cls)
    options |= {"estimator": "difference", "sampler": sampler}
    runs = [method.explain(x, seed=seed, **options) for seed in range(8)]
    misses = torch.stack([run.values - truth for run in runs]).abs()
    assert share_covered(misses, torch.stack([run.margin for run in runs])) >= 0.9
    assert torch.stack([run.std_error for run in runs]).norm() < 2 * misses.norm()


def test_the_margin_is_student_s_and_is_what_is_printed():
    method, x = SHAPLEY(naive.network(9)), torch.randn(1, 9).double()
    few, more = (method.explain(x, target=0, n_samples=walks) for walks in (3, 8))
    assert few.margin.isnan().all() and "±" not in repr(few)
    close(more.margin / more.std_error, [[2.5706] * 9], 1e-4)
    assert f"± {more.margin[0, more.values.abs().argmax()]:.2g}" in repr(more)


@pytest.mark.parametrize("estimator", ["posterior", "surrogate"])
def test_the_search_for_evidence_leaves_the_margin_alone(estimator):
    method, options = SHAPLEY(maximum), {"estimator": estimator, "n_samples": 4, "seed": 0}
    plain, searched = (method.explain(ONES, evidence=on, **options) for on in (False, True))
    assert searched.n_evaluations > plain.n_evaluations
    close(searched.margin, plain.margin, 1e-9)
