"""`predict` gets the user's own cells, or the call is refused."""

from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from captum_api.tables import explain_table
from naive import close

ROWS, BACKGROUND = np.split(np.random.default_rng(0).normal(size=(9, 3)), [2])
LEVELS = ["low", "mid", "high"]


def explain_and_check_ends(predict, rows, background, **options):
    found = explain_table(predict, rows, background, **options)
    close(found.output, np.array(predict(rows), float), 1e-9)
    close(found.baseline_output[0], np.array(predict(background), float).mean(), 1e-9)
    return found


def levels(cells, categories, ordered=True):
    return pd.DataFrame({"level": pd.Categorical(cells, categories, ordered)})


@pytest.mark.parametrize(
    ("own", "other", "dtype"),
    [
        (pd.Series([1]), pd.Series([2.0]), "int64"),
        (pd.Series([1]), pd.Series([2.5, None]), "float64"),
        (pd.Series([0.5], dtype="float32"), pd.Series([0.1]), "float32"),
        (pd.Series([np.nan]), pd.Series(["b"], dtype=object), "object"),
        (pd.Series(["a"], dtype="category"), pd.Series(["b"], dtype="category"), "category"),
        (pd.Series(["a"], dtype="string"), pd.Series(["b", None], dtype=object), "string"),
    ],
)
def test_two_tables_of_slightly_different_types(own, other, dtype):
    seen = []

    def predict(table):
        assert table["x"].dtype == dtype
        seen.extend(table["x"].dropna())
        return np.zeros(len(table))

    explain_table(predict, own.to_frame("x"), other.to_frame("x"))
    assert all(pytest.approx(cell) in seen for cell in [*own.dropna(), *other.dropna()])


def test_ordered_categories_keep_their_order():
    def predict(table):
        return table["level"] >= "mid"

    few, every = levels(["high"], LEVELS[1:]), levels(LEVELS, LEVELS)
    close(explain_and_check_ends(predict, few, every).values, [[1 / 3]])
    explain_and_check_ends(predict, every, few)
    with pytest.raises(TypeError, match=r"where the other's 'low' belongs"):
        explain_table(predict, few, every.astype(str))
    explain_and_check_ends(
        predict, few.astype(every.dtypes), every.astype(str).astype(every.dtypes)
    )


@pytest.mark.parametrize(
    ("predict", "rows", "background"),
    [
        (lambda t: t["level"].cat.codes, levels(["high"], LEVELS[1:]), levels(LEVELS, LEVELS)),
        (
            lambda t: t["x"].astype(float) - 1.7e9,
            pd.DataFrame({"x": [1.7e9]}, dtype="float32"),
            pd.DataFrame({"x": [1.7e9 + 1, 1.7e9 + 9]}),
        ),
    ],
)
def test_a_common_type_that_changes_the_outputs_is_refused(predict, rows, background):
    with pytest.raises(ValueError, match=f"type of the column '{rows.columns[0]}'"):
        explain_table(predict, rows, background)
    explain_and_check_ends(predict, rows.astype(background.dtypes), background)


def test_unordered_categories_whose_codes_the_model_reads():
    def predict(table):
        return table["level"].cat.codes

    rows, background = levels(["low"], LEVELS[::-1], False), levels(["low", "mid"], LEVELS, False)
    with pytest.raises(ValueError, match=r"column 'level'.*set_categories"):
        explain_table(predict, rows, background)
    rows["level"] = rows["level"].cat.set_categories(LEVELS)
    close(explain_and_check_ends(predict, rows, background).values, [[-0.5]])


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("order", [1, -1])
def test_a_long_integer_beside_short_floats(kind, order):
    tables = kind(np.array([[2**24 + 1]])), kind(np.array([[0.5]], "float32"))
    explain_and_check_ends(lambda t: np.asarray(t, float)[:, 0] % 2, *tables[::order])


def test_one_row_beside_the_mean_of_a_table():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    found = explain_table(lambda t: np.exp(t["a"]) + t["b"], frame.iloc[0], frame.mean())
    close(found.values, [[np.e - np.exp(1.5), -0.5]])


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, pl.DataFrame, torch.tensor])
def test_integers_reach_an_embedding_and_become_floats_for_a_linear_layer(kind):
    table, bag, linear = np.array([[1, 2], [0, 0]], "int16"), nn.EmbeddingBag(3, 1), nn.Linear(2, 1)
    rows, background = kind(table[:1]), kind(table[1:])
    close(explain_table(bag, rows, background).values, (bag.weight[1:] - bag.weight[0]).T / 2)
    close(explain_table(linear, rows, background).values, linear.weight * torch.tensor([1, 2]))


def test_arrow_lists_and_structs():
    pa = pytest.importorskip("pyarrow", exc_type=ImportError)  # It may need a newer NumPy.
    columns = {"tags": [[1, 2], [], None], "home": [{"x": 3}, {"x": 0}, {"x": 1}]}
    frame = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)

    def predict(table):
        return table["tags"].list.len().fillna(1) + table["home"].struct.field("x")

    close(explain_and_check_ends(predict, frame[:1], frame[1:]).values, [[1.5, 2.5]])


def test_polars_gets_polars():
    frame = pl.DataFrame(
        {
            "debt": [2.0, None, float("nan")],
            "level": pl.Series(LEVELS, dtype=pl.Enum(LEVELS)),
            "tags": [[1, 2], [], [3]],
            "pets": [1, None, 3],
        }
    )

    def predict(table):
        assert table.schema == frame.schema
        debt = table["debt"].fill_nan(10).fill_null(20)
        return debt + (table["level"] > "low") + table["tags"].list.len() + table["pets"].is_null()

    found = explain_and_check_ends(predict, frame[:1], frame[1:])
    close(found.values, [[-13, -1, 1.5, -0.5]])
    assert found.feature_names == frame.columns
    assert found.feature_values == [[2.0, "low", "[1, 2]", 1]]
    with pytest.raises(TypeError, match="'pets' is Int64"):
        explain_table(predict, frame, frame.cast({"pets": pl.String}))
    with pytest.raises(ValueError, match="no column 'pets'"):
        explain_table(predict, frame, frame.drop("pets"))


def test_a_predict_that_writes_into_its_table_changes_none_of_the_user_s():
    rows = ROWS.copy()
    found = explain_table(lambda x: np.multiply(x, 2, out=x).sum(1), rows, BACKGROUND)
    close(found.values, 2 * (ROWS - BACKGROUND.mean(0)))
    assert np.array_equal(rows, ROWS)


def test_a_model_that_reads_other_rows_or_the_index_is_refused():
    with pytest.raises(ValueError, match="column's mean"):
        explain_table(lambda x: (x - x.mean(0)).sum(1), ROWS, BACKGROUND)
    frame = pd.DataFrame({"x": [1, 2]}, index=[10, 30])
    with pytest.raises(ValueError, match="index"):
        explain_table(lambda t: t["x"] + t.index, frame, frame)
    explain_and_check_ends(lambda t: t["x"] + t["index"], frame.reset_index(), frame.reset_index())
    explain_table(lambda x: 1e6 + x.astype("float32").sum(1), ROWS, BACKGROUND)


def test_a_model_that_goes_wrong_only_in_a_later_batch_is_refused():
    calls = count()
    with pytest.raises(ValueError, match="among other rows"):
        explain_table(lambda x: x.sum(1) + (next(calls) > 5), ROWS, BACKGROUND, batch_size=10)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_noise_from_numpy_is_refused(batch_size):
    noise = np.random.default_rng(0).normal
    with pytest.raises(ValueError, match="fix its seed"):
        explain_table(lambda x: noise(x.sum(1)), ROWS, BACKGROUND, batch_size=batch_size)


def test_one_row_of_a_predict_that_squeezes():
    close(explain_table(np.squeeze, ROWS[:1], BACKGROUND).output, ROWS[:1])


def test_a_seeded_model_gets_one_row_at_a_time():
    def predict(x):
        return (x * np.random.default_rng(0).random(x.shape)).sum(1)

    with pytest.raises(ValueError, match="batch_size=1"):
        explain_table(predict, ROWS, BACKGROUND)
    found = explain_table(predict, ROWS, BACKGROUND, batch_size=1)
    close(found.values, (ROWS - BACKGROUND.mean(0)) * np.random.default_rng(0).random(3))


def tree_of(classes):
    return DecisionTreeClassifier().fit(BACKGROUND, np.resize(classes, len(BACKGROUND)))


@pytest.mark.parametrize(
    ("classes", "target", "position"),
    [
        ([1, 2, 3], "1", 0),
        ([1, 2, 3], 3, 2),
        ([1, 2, 3], 0, 0),
        ([-1, 1], 1, 1),
        ([-1, 1], "-1", 0),
        ([1.0, 2.0], "1", 0),
        ([1.0, 2.0], 1.0, 0),
        ([10, 20], 20, 1),
        ([False, True], True, 1),
        ([0, 1], -1, 1),
    ],
)
def test_a_target_with_one_meaning(classes, target, position):
    found = explain_table(tree_of(classes).predict_proba, ROWS, BACKGROUND, target=target)
    assert (found.target, found.target_name) == (position, str(classes[position]))


def test_a_target_with_two_meanings_or_none_is_refused():
    model = tree_of([1, 2, 3])
    arguments, labels = (model.predict_proba, BACKGROUND, ROWS), model.predict(BACKGROUND)
    with pytest.raises(ValueError, match=r"target='1' or target='2'.*astype\(str\)"):
        explain_table(*arguments, target=labels)
    close(explain_table(*arguments, target=labels.astype(str)).output, [1] * len(labels))
    with pytest.raises(ValueError, match="not a class"):
        explain_table(*arguments, target="0")
    with pytest.raises(ValueError, match="target='-1' or target='1'"):
        explain_table(tree_of([-1, 1]).predict_proba, ROWS, BACKGROUND, target=-1)


def test_a_classifier_of_two_label_columns_gets_a_remedy_that_works():
    model = DecisionTreeClassifier().fit(BACKGROUND, BACKGROUND[:, :2] > 0)
    with pytest.raises(TypeError, match=r"predict_proba\(rows\)\[0\]"):
        explain_table(model.predict_proba, ROWS, BACKGROUND)
    found = explain_table(lambda rows: model.predict_proba(rows)[0], ROWS, BACKGROUND)
    close(found.output, model.predict_proba(ROWS)[0])
