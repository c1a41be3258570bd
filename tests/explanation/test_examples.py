"""An explanation as a sequence of examples, and in shap's form."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import naive
from captum_api import Explanation, importance, strongest_pairs
from captum_api.explanation import concatenate
from captum_api.explanation.subjects import Table
from captum_api.visualization import plot_bars, plot_interactions
from naive import API, SHAPLEY, close

CELLS = [[52, "pilot", math.nan], [30.123456, "$cook$", 1e6], [True, "clerk", None]] * 2


def explain(rows, target=(0, 1, 1, 0, 1, 0), **options):
    """Six examples, each with a target and a mask of its own."""
    inputs = torch.randn(6, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    mask = torch.tensor([[0, 1, 2, 2], [0, 0, 1, 2], [2, 1, 0, 0]] * 2)
    target = target and [target[row] for row in rows]
    found = API(MODEL).explain(
        inputs[rows], None, target, feature_mask=mask[rows], feature_names=list("abc"), **options
    )
    return replace(found, subject=Table(feature_values=[CELLS[row] for row in rows]))


MODEL, ALL = naive.network(4, 2), list(range(6))


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (np.int64(-1), [5]),
        (slice(2, 5), [2, 3, 4]),
        (slice(None, None, -2), [5, 3, 1]),
        (torch.tensor([4, 0]), [4, 0]),
        (pd.Series([0, 1, 0, 1, 1, 0], index=range(6, 0, -1)) > 0, [1, 3, 4]),
    ],
)
def test_indexing_gives_the_explanation_of_those_examples(index, rows):
    found, expected = explain(ALL, pairs=True)[index], explain(rows, pairs=True)
    assert len(found) == len(rows)
    naive.assert_same(found, expected, atol=1e-12)
    close(found.to_attribution(), expected.to_attribution())


def test_iterating_and_joining():
    whole = explain(ALL, None)
    assert [one.values.shape for one in whole] == [(1, 2, 3)] * 6
    assert torch.equal(concatenate([whole[:2], whole[2:]]).values, whole.values)


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (6, IndexError),
        ([True], IndexError),
        ("a", TypeError),
        ((0, 1), TypeError),
        (0.0, TypeError),
    ],
)
def test_bad_indices(index, error):
    with pytest.raises(error):
        explain(ALL)[index]


def test_numpy_and_pandas_take_it_for_one_object():
    whole = explain(ALL)
    assert np.array([whole, whole]).shape == (2,) and np.array([whole])[0] is whole
    assert pd.DataFrame({"result": [whole, whole]})["result"][1] is whole
    assert pd.DataFrame([{"result": whole}])["result"][0] is whole


def test_labels_hold_the_rows_values(tmp_path):
    explain(ALL).save(tmp_path / "file")
    found = Explanation.load(tmp_path / "file")
    labels = plot_bars(found, example=1).axes[0].get_yticklabels()
    assert {label.get_text() for label in labels} == {"a = 30.12", r"b = \$cook\$", "c = 1000000"}
    assert "a = 52" in repr(found) and "c = missing" in repr(found) and "c =" not in repr(found[2])
    assert found.to_frame()["feature_value"][3:6].tolist() == CELLS[1]
    assert set(importance(found).index) == set("abc")


@pytest.mark.parametrize("view", [strongest_pairs, plot_interactions, plot_bars])
def test_a_view_of_one_example_asks_which(view):
    whole = explain(ALL, pairs=True)
    with pytest.warns(UserWarning, match="6 examples.*Pass example="):
        view(whole)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        view(whole, example=0), view(whole[3])


def test_the_mean_pairs_cover_all_examples():
    method = API(lambda x: x[:, 0] * x[:, 1] + x[:, 1] * x[:, 2])
    found = method.explain(torch.tensor([[2.0, 1, 0], [0, 1, 8]]), pairs=True)
    table = strongest_pairs(found, example="mean")
    assert table[["first", "second"]].to_numpy().tolist() == [[1, 2], [0, 1]]
    assert table["strength"].tolist() == pytest.approx([2, 0.5])


def test_to_shap():
    whole = explain(ALL, None)
    converted = whole.to_shap()
    assert converted.shape == (6, 3, 2) and converted.feature_names == list("abc")
    np.testing.assert_allclose(converted.values.sum(1) + converted.base_values, whole.output)
    np.testing.assert_allclose(whole.to_shap("api").values[:, :, 1], whole.values[:, 1])
    assert converted.data[0, 0] == 52 and converted.display_data[0, 1] == "pilot"
    sampled = SHAPLEY(MODEL).explain(torch.ones(1, 4).double(), estimator="difference")
    with pytest.raises(ValueError, match="no values of the rule 'api'"):
        sampled.to_shap("api")
