"""Slopes lead the screen and the search for backups, and forward passes give what is reported."""

import pytest
import torch

from captum_api.estimators import Preferences, Settings, estimate
from captum_api.game import ModelGame
from naive import close

N = 60
SMALL = 0.002 * torch.linspace(-1, 2, N).double()
WISHES = Preferences(evaluations=100, walks=(4, 24), checks=1, slopes=True, search=40)


def hidden(x):
    """41 backs up 7 and 8 together, and shows neither alone nor left out, since it needs 3."""
    return x[:, 3] * (1 - (1 - (x[:, 7] + x[:, 8]) / 2) * (1 - 0.9 * x[:, 41])) + x @ SMALL


def explained(model, **options):
    settings = Settings(**{"rule": "shapley", "seed": 0, "preferences": WISHES} | options)
    return estimate(ModelGame(model, torch.ones(1, N).double()), settings)


def test_slopes_keep_a_feature_that_single_patching_misses():
    found = explained(hidden, screen=4)
    assert sorted(set(range(N)) - set(found.screened_out)) == [3, 7, 8, 41]
    # Each term of the polynomial is shared equally among its factors.
    expected = torch.tensor([0.5 + 0.45 - 0.3, 0.25 - 0.15, 0.25 - 0.15, 0.45 - 0.3])
    close(found.values[0, [3, 7, 8, 41]], expected + SMALL[[3, 7, 8, 41]])
    close(found.unexplained, [SMALL[found.screened_out].sum()])
    assert (found.margin[0] >= 0.97 * SMALL.abs())[found.screened_out].all()


def test_the_margin_covers_a_strong_feature_that_the_screen_missed():
    def vetoed(x):  # 41 acts only beside 3, and without any of six others.
        return 3 * x[:, 3] + x[:, 4:10].sum(1) + x[:, 3] * x[:, 41] * (1 - x[:, 4:10]).prod(1) * 9

    found = explained(lambda x: vetoed(x) + x @ SMALL, screen=7, n_samples=64)
    assert found.estimator == "exact" and 41 in found.screened_out
    assert found.margin[0, 41] >= 0.99 * 9 / 56  # It comes second after 3, before the six.


def test_slopes_lead_to_a_backup_within_a_budget_that_a_blind_search_would_exceed():
    found = explained(hidden, screen=4, backups=True)
    backup = next(one for one in found.backups[0] if one.feature == 41)
    assert set(backup.cover) <= {7, 8}
    assert backup.loss == pytest.approx(0.45 * len(backup.cover) + SMALL[41].item())
    assert found.n_evaluations <= explained(hidden, screen=4).n_evaluations + 25 + 40


@pytest.mark.parametrize("blind", [torch.Tensor.detach, torch.round])
def test_forward_passes_screen_where_slopes_are_missing_or_zero(blind):
    found = explained(lambda x: blind(x[:, 5] * x[:, 50] + x @ SMALL), screen=2, backups=True)
    assert sorted(set(range(N)) - set(found.screened_out)) == [5, 50]


def test_api_of_a_screened_out_feature_is_its_solo_and_has_no_margin():
    found = explained(hidden, screen=4, rule="api", pairs=True)
    rest = found.screened_out
    close(found.values[0, rest], SMALL[rest])
    assert found.margin[0, rest].isnan().all() and found.negative_pairs[0, 41, 7] < 0


@pytest.mark.parametrize("budget", [170, 200])
def test_all_steps_keep_within_max_evaluations(budget, recwarn):
    found = explained(hidden, screen=4, backups=True, max_evaluations=budget)
    assert found.n_evaluations <= budget
