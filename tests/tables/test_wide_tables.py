"""A column that a row shares with the whole background costs nothing."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import naive
from captum_api.tables import explain_table
from naive import close


def test_two_thousand_columns_of_which_each_row_has_sixteen():
    generator = np.random.default_rng(0)
    rows, weights = np.zeros((3, 2000)), generator.normal(size=2000)
    for row in rows:
        row[generator.choice(2000, 16, replace=False)] = 1
    found = explain_table(lambda x: x @ weights, rows, np.zeros((2, 2000)), n_samples=4)
    close(found.to_attribution(), rows * weights)
    assert found.n_evaluations <= 18 + 4 * 16 * 15 // 2
    assert (found.margin[rows == 0] == 0).all() and found.feature_names[-1] == "column 1999"


@given(st.integers(0, 10**6), st.sampled_from([None, 1]))
@settings(max_examples=10)
def test_every_part_is_that_of_the_game_on_all_columns(seed, target):
    generator, model = torch.Generator().manual_seed(seed), naive.network(6, 2, seed=seed)
    rows, background = (torch.rand(5, 6, generator=generator) < 0.3).double().split([3, 2])
    found = explain_table(model, rows, background, target=target, pairs=True, direction="up")
    expected = naive.API(model).explain(rows, target=target, background=background, pairs=True)
    for name in "values", "solo", "shapley", "positive_pairs", "negative_pairs", "output":
        close(getattr(found, name), getattr(expected, name), 1e-9)


@pytest.mark.parametrize("options", [{}, {"rule": "shapley", "estimator": "difference"}])
def test_evidence_and_backups_name_the_table_s_own_columns(options):
    def predict(x):
        return x[:, :6].max(1) * x[:, 7]

    rows = np.array([[0, 1, 0, 0, 1, 0, 0, 1], [0, 0, 0, 1, 0, 0, 0, 1]])
    found = explain_table(predict, rows, 0 * rows, evidence=True, backups=True, seed=0, **options)
    assert [e.sufficient for e in found.evidence] == [[(1, 7), (4, 7)], [(3, 7)]]
    assert sorted((one.feature, one.cover) for one in found.backups[0]) == [(1, (4,)), (4, (1,))]
    assert found.backup_groups == [[[1, 4]], []]
    close(found.leave_one_out, [[0, 0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 0, 0, 0, 1]])


def test_a_row_that_equals_the_background():
    table = np.ones((1, 3)).view(np.matrix)
    close(explain_table(lambda x: x.sum(1), table, table).values, [[0, 0, 0]])


def test_too_many_columns_get_advice_that_works():
    arguments = (lambda x: x.sum(1)), np.ones((1, 200)), np.zeros((1, 200))
    with pytest.raises(ValueError, match="groups="):
        explain_table(*arguments, max_evaluations=100)
    groups = {"first": range(50), "rest": range(50, 200)}
    close(explain_table(*arguments, max_evaluations=100, groups=groups).values, [[50, 150]])
