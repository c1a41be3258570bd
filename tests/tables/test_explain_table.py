import io
import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import naive
from captum_api import Explanation
from captum_api.tables import _explain, _game, explain_table
from causal_examples import naive_values
from naive import close


def people(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": generator.integers(20, 70, n_rows),
            "job": generator.choice(["cook", "pilot", None], n_rows),
            "size": pd.Categorical(generator.choice(["S", "L"], n_rows), ["S", "M", "L"], True),
            "day": pd.Timestamp(2024, 1, 1, tz="UTC")
            + pd.to_timedelta(generator.integers(0, 7, n_rows), "D"),
            "debt": generator.choice([0, 1.5, np.nan], n_rows).astype("float32"),
            "pets": pd.array(generator.choice([0, 2, None], n_rows), "Int64"),
        }
    )


def score(table):
    risk = np.maximum(table["job"].isna(), table["debt"].fillna(2)) * (table["size"] > "S")
    return risk + np.sin(table["age"] * table["day"].dt.day_of_week) * table["pets"].fillna(1)


def naive_game(predict, row, background, groups):
    game = {}
    for size in range(len(groups) + 1):
        for coalition in combinations(groups, size):
            table = background.copy()
            for column in (column for name in coalition for column in groups[name]):
                table[column] = row[column].repeat(len(table)).set_axis(table.index)
            game[frozenset(coalition)] = float(np.mean(predict(table)))
    return game


@pytest.mark.parametrize("rule", ["api", "shapley"])
def test_columns_of_any_type_match_the_definition(rule):
    rows, background = people(2), people(6, seed=1)

    def predict(table):
        pd.testing.assert_series_equal(table.dtypes, rows.dtypes)
        return score(table)

    shuffled = background[background.columns[::-1]].assign(label=1)
    found = explain_table(predict, rows, shuffled, rule=rule, groups={"when": ["day", "age"]})
    groups = {"when": ["day", "age"]} | {name: [name] for name in ("job", "size", "debt", "pets")}
    assert found.feature_names == list(groups) and found.estimator == "exact"
    expected = naive_values(naive_game(score, rows[1:], background, groups), list(groups), rule)
    assert found.values[1].tolist() == pytest.approx(expected)
    assert found.to_attribution()[0, 0] == found.to_attribution()[0, 3] == found.values[0, 0]


def test_a_duplicated_column_halves_shapley_and_keeps_api():
    rows, background = pd.DataFrame({"a": [3.0], "b": [3.0]}), pd.DataFrame({"a": [1], "b": [1]})
    found = explain_table(lambda table: table.max(axis=1), rows, background)
    assert (found.values.tolist(), found.shapley.tolist()) == ([[2, 2]], [[1, 1]])


@pytest.fixture(scope="module")
def pipeline():
    frame = people(200).drop(columns=["day", "pets"])
    encoder = make_column_transformer((OneHotEncoder(), ["job", "size"]), remainder="passthrough")
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=5))
    return model.fit(frame, np.where(score(people(200)) > 0.5, "bad", "good")), frame


def test_a_pipeline_its_classes_and_its_file(pipeline, tmp_path):
    model, frame = pipeline
    arguments = model.predict_proba, frame[:3], frame[-10:]
    both, good = explain_table(*arguments), explain_table(*arguments, target="good")
    close(both.output, torch.tensor(model.predict_proba(frame[:3])))
    close(both.values[:, 1], good.values)
    assert (good.target, good.target_name) == (1, "good")
    close(
        explain_table(*arguments, target=["good", 0, 1]).values, both.values[[0, 1, 2], [1, 0, 1]]
    )
    one = explain_table(model.predict_proba, frame.iloc[2], frame[-10:], target=-1)
    close(one.values, good.values[2:])
    good.save(tmp_path / "file")
    assert f"age = {frame['age'][1]} " in repr(Explanation.load(tmp_path / "file")[1])
    with pytest.raises(TypeError, match="pass `predict_proba`"):
        explain_table(model.predict, frame[:3], frame[-10:])
    with pytest.raises(TypeError, match=r"model\.predict_proba"):
        explain_table(model, frame[:3], frame[-10:])


def test_shap_agrees_and_draws(pipeline):
    import matplotlib.pyplot as plt
    import shap

    rows, background = np.split(np.random.default_rng(0).normal(size=(14, 4)).round(), [4])

    def predict(x):
        return np.tanh(x[:, 0] * x[:, 1]) + x[:, 1:].max(1)

    expected = shap.ExactExplainer(predict, background)(rows)
    found = explain_table(predict, rows, background).to_shap()
    for name in "values", "base_values", "data":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)

    model, frame = pipeline
    found = explain_table(model.predict_proba, frame[:12], frame[-5:], target=1).to_shap()
    for plot, shown, text in (
        (shap.plots.beeswarm, found, "job"),
        (shap.plots.waterfall, found[0], f"{frame['size'][0]} = size"),
        (shap.plots.scatter, found[:, "job"], "pilot"),
        (shap.plots.scatter, found[:, "debt"], "debt"),
    ):
        plot(shown, show=False)
        plt.savefig(io.BytesIO(), dpi=20)
        assert any(text in label.get_text() for label in plt.gcf().findobj(plt.Text))
        plt.close("all")


def rugged(x):
    return np.stack([np.tanh(x @ np.sin(np.arange(x.shape[1]))) * x[:, 0], x.max(1)], axis=1)


def test_walks_of_each_background_row_are_unbiased_and_know_their_error():
    rows, background = np.split(np.random.default_rng(0).normal(size=(53, 7)), [3])
    arguments = rugged, rows, background
    truth = explain_table(*arguments, rule="shapley")
    options = {"rule": "shapley", "estimator": "difference", "n_samples": 8}
    runs = [explain_table(*arguments, **options, seed=seed) for seed in range(20)]
    errors = torch.stack([run.values - truth.values for run in runs])
    shared = [explain_table(*arguments, **options, pairs=True, seed=s).values for s in range(10)]
    assert errors.square().mean() < (torch.stack(shared) - truth.values).square().mean() * 0.75
    assert errors.mean(0).square().mean() < errors.square().mean() / 10
    stated = torch.stack([run.std_error for run in runs])
    assert 0.7 < (stated.square().mean() / errors.square().mean()).sqrt() < 1.5
    close(runs[0].values.sum(-1), truth.output - truth.baseline_output)
    close(runs[0].baseline_output, truth.baseline_output)


@pytest.mark.parametrize("rule", ["api", "shapley"])
def test_blocks_and_other_rows_change_nothing(rule, monkeypatch):
    rows, background = np.split(np.random.default_rng(0).integers(3, size=(8, 5)), [5])
    options = {"rule": rule, "estimator": "difference", "n_samples": 4, "seed": 0}
    options["target"] = [0, 1, 1, 0, 1]
    whole, sizes = explain_table(rugged, rows, background, **options), []
    monkeypatch.setattr(_game, "BLOCK", 30)
    monkeypatch.setattr(_explain, "VALUES_HELD", 120)

    def predict(x):
        sizes.append(len(x))
        return rugged(x)

    parts = explain_table(predict, rows, background, batch_size=7, **options)
    close(parts.values, whole.values)
    close(parts.std_error, whole.std_error)
    assert max(sizes) == 7 and parts.to_attribution().shape == (5, 5)
    assert (parts.target, parts.feature_values) == (options["target"], rows.tolist())


WALKS = {"estimator": "difference", "n_samples": 4}


@pytest.mark.parametrize("options", [{}, WALKS, WALKS | {"rule": "shapley"}])
def test_evidence_is_that_of_the_mean_over_the_background(options, monkeypatch):
    monkeypatch.setattr(_game, "BLOCK", 200)
    rows = np.array([[1, 1, 1, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0, 0], [1, 0, 1, 0, 0, 0, 0]])
    background = np.random.default_rng(0).random((5, 7)) / 20

    def predict(x):
        return x[:, :2].max(1) * x[:, 2]

    found = explain_table(predict, rows, background, evidence=True, seed=0, **options)
    assert [e.sufficient for e in found.evidence] == [[(0, 2), (1, 2)], [(1, 2)], [(0, 2)]]
    assert found[0].evidence[0].necessary == [(2,), (0, 1)]
    assert found.evidence[0].complete == (not options)


def test_equal_rows_are_predicted_once():
    sizes = []

    def predict(x):
        sizes.append(len(x))
        return x.sum(1)

    explain_table(predict, np.array([[1, 1, 0, 0, 0, 0]]), np.zeros((50, 6)))
    assert sizes == [1, 50, 4 + 51]  # The untouched tables, and then their copies beside the work.


CELLS = st.sampled_from([1, True, 1.5, "1", None, math.nan, (1,), [1], [1, 1]])


@given(st.lists(st.tuples(CELLS, CELLS), min_size=2, max_size=4))
@settings(max_examples=25)
def test_cells_that_only_compare_equal_are_kept_apart(cells):
    frame = pd.DataFrame(cells, columns=["a", "b"], dtype=object)

    def predict(table):
        return [sum(f"{a!r}".encode()) * len(repr(b)) for a, b in table.to_numpy()]

    game = naive_game(predict, frame[:1], frame[1:], {"a": ["a"], "b": ["b"]})
    found = explain_table(predict, frame[:1], frame[1:], direction="up")
    assert found.values[0].tolist() == pytest.approx(naive_values(game, "ab", "api"))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, torch.tensor])
def test_a_torch_module_gets_tensors(convert):
    model, table = naive.network(3, 2).float(), np.random.default_rng(0).normal(size=(6, 3))
    table = table.astype("float32") if convert is torch.tensor else table
    found = explain_table(model, convert(table[:2]), convert(table[2:]), target=1)
    x = torch.tensor(table).float()
    expected = naive.API(model).explain(x[:2], target=1, background=x[2:], direction="auto")
    close(found.values, expected.values)


def test_a_one_hot_group_is_labelled_by_its_category():
    table = np.array([[0.5, 0, 1], [2, 1, 0]])
    names = {"feature_names": ["x", "red", "blue"], "groups": {"colour": ["red", "blue"]}}
    assert explain_table(rugged, table, table, **names).feature_values[0] == [0.5, "blue"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"background": people(3).rename(columns={"age": "Age"})}, "no column 'age'.*'Age'"),
        ({"background": people(3).astype({"age": str})}, "'age' is int64"),
        ({"background": people(3).astype({"age": str}).astype({"age": object})}, "'age' is int64"),
        ({"background": people(3).to_numpy()}, "two tables of one kind"),
        ({"background": people(0)}, "at least one"),
        ({"rows": people(2)[["age", "age"]]}, "twice"),
        ({"rows": [[1, 2]]}, "rows is a list"),
        ({"groups": {"g": ["agee"]}}, "Did you mean 'age'"),
        ({"groups": {"g": ["age"], "h": ["age"]}}, "in the groups"),
        ({"groups": {"job": ["age"]}}, "both a group"),
        ({"target": 1}, "out of range"),
        ({"target": [0]}, "1 labels for 2"),
        ({"estimator": "gradient"}, "no gradient"),
        ({"screen": 2}, "no screen"),
        ({"predict": torch.nn.Linear(6, 1)}, "'job'.* holds no numbers"),
        ({"predict": lambda table: table["debt"] * np.nan}, "NaN or infinity"),
        ({"predict": lambda table: 1.0}, r"must give \(rows,\)"),
    ],
)
def test_mistakes_name_their_cause(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_table(**{"predict": score, "rows": people(2), "background": people(3)} | change)


def test_a_refused_row_gets_the_reasons_why_its_output_is_low():
    def predict(t):
        return 0.9 - 0.8 * t["defaulted"] * t["no_income"] + 0.002 * (t["age"] - 40)

    rows = pd.DataFrame({"defaulted": [1, 0], "no_income": [1, 0], "age": [25, 60]})
    background = pd.DataFrame({"defaulted": [0], "no_income": [0], "age": [40]})
    found = explain_table(predict, rows, background)
    close(found.values, [[-0.4, -0.4, -0.03], [0, 0, 0.04]])
    assert found.direction.tolist() == [-1, 1]
    close(explain_table(predict, rows, background, direction="up").values[0], [0, 0, -0.03])
    walks = explain_table(predict, rows, background, rule="shapley", estimator="difference")
    assert walks.direction.tolist() == [-1, 1]


def test_dropout_is_refused_and_each_remedy_works():
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
    tables, weights = (torch.ones(1, 4), torch.zeros(3, 4)), model[1].weight.detach()

    def seeded(x):
        torch.manual_seed(1)
        return model(x)

    with pytest.raises(ValueError, match=r"model\.eval\(\).*fix its seed"):
        explain_table(model, *tables)
    mean = explain_table(model, *tables, rule="shapley", seed=0)
    assert mean.std_error.min() > 0 and ((mean.values - weights).abs() < 2 * mean.margin).all()
    drawn = (seeded(torch.eye(4)[[i]]) - model[1].bias for i in range(4))
    close(explain_table(seeded, *tables, batch_size=1).values, torch.cat(list(drawn)).T.detach())
    close(explain_table(model.eval(), *tables).values, weights)
