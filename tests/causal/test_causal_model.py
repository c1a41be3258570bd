import math

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from causal_examples import LOANS, chain, fit, front_door, loans

PAIR = CausalGraph([("x", "y")])
APPLICANT = {"region": "west", "income": 72.0, "owner": True}


@pytest.fixture(scope="module")
def bank():
    return fit(LOANS, loans(3000), mechanism="linear")


@pytest.mark.parametrize(
    ("system", "row", "expected"),
    [(chain(), {"a": 1, "b": 4}, [3, 9]), (front_door(), {"x": 1, "m": 2}, [3, 3])],
)
def test_known_values_after_fitting(system, row, expected):
    scm = fit(system.graph, system.sample(3000, seed=0), mechanism="linear")
    assert DoShapley(scm, "y").attribute(row, seed=0)[0].tolist() == approx(expected, rel=0.1)


def test_a_confounder_of_either_sign_misleads_only_a_blind_fit():
    system, row = front_door(strength=-4), {"x": 1, "m": 2}
    frame = system.sample(3000, seed=0)
    aware = DoShapley(fit(system.graph, frame, mechanism="linear"), "y").attribute(row)
    assert aware[0].tolist() == approx([3, 3], rel=0.1)
    regression = CausalGraph([("x", "m"), ("m", "y"), ("x", "y")])
    blind = DoShapley(fit(regression, front_door().sample(3000, seed=0), mechanism="linear"), "y")
    assert blind.attribute(row)[0, 0].item() == approx(5, rel=0.1)


def test_the_report_has_the_true_likelihoods_under_a_confounder():
    system = front_door()
    report = fit(system.graph, system.sample(4000, seed=1), mechanism="linear").report
    # Given x, the hidden cause has variance 1/2, so y has 16/2 + 1.
    entropies = [0.5 * math.log(2 * math.pi * math.e * variance) for variance in (2, 1, 9)]
    assert (-report["log_likelihood"]).tolist() == approx(entropies, abs=0.07)
    assert report["r2"].tolist() == approx([0, 8 / 9, 1 - 9 / 146], abs=0.02)


def test_a_confounded_category_in_a_district_of_three():
    graph = CausalGraph([("x", "m"), ("m", "y")], [("x", "y"), ("w", "y")], variables=["w"])
    equations = {
        "w": lambda p, e: p["w", "y"] + e,
        "x": lambda p, e: 2 * p["x", "y"] + e > 0,
        "m": lambda p, e: 2 * p["x"] + e,
        "y": lambda p, e: p["m"] + 2 * p["x", "y"] - p["w", "y"] + e,
    }
    frame = StructuralCausalModel.from_equations(graph, equations).sample(2000, seed=0)
    scm = fit(graph, frame, mechanism="linear")
    effect = scm.sample(5000, {"x": 1}, seed=0)["y"] - scm.sample(5000, {"x": 0}, seed=0)["y"]
    assert effect.mean() == approx(2, rel=0.15)
    assert scm.sample(5000, seed=0).corr().to_numpy() == approx(frame.corr().to_numpy(), abs=0.08)


@pytest.mark.parametrize(
    ("kind", "mean"),
    [
        ("linear", lambda a, b: a - b),
        ("smooth", lambda a, b: np.sin(2 * a) + a * b),
        ("network", lambda a, b: np.sin(2 * a + 2 * b)),
        ("trees", lambda a, b: 3.0 * ((a > 0.3) & (b < 0.5))),
    ],
)
def test_each_kind_of_mean_is_chosen_where_it_is_right(kind, mean):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 1000))
    frame = pd.DataFrame({"a": a, "b": b, "y": mean(a, b) + 0.2 * noise})
    scm = fit(CausalGraph([("a", "y"), ("b", "y")]), frame)
    assert scm.report["mechanism"].tolist() == ["observed", "observed", kind]
    y = scm.sample(4000, {"a": 0.8, "b": -0.3}, seed=0)["y"]
    assert (y.mean(), y.std()) == approx((mean(0.8, -0.3), 0.2), abs=0.12)


def test_the_users_choice_holds_and_a_flow_can_be_the_outcome():
    system = chain()
    kinds = {"b": "network", "y": "flow"}
    with torch.inference_mode():
        scm = fit(system.graph, system.sample(500, seed=0), mechanism=kinds)
    assert scm.report["mechanism"].to_dict() == {"a": "observed"} | kinds
    assert DoShapley(scm, "y").attribute({"a": 1, "b": 4})[0].tolist() == approx([3, 9], rel=0.1)


@pytest.mark.parametrize("kind", ["smooth", "network", "trees"])
def test_categories_that_no_line_separates(kind):
    x = np.random.default_rng(0).normal(size=500)
    scm = fit(PAIR, pd.DataFrame({"x": x, "y": abs(x) > 0.7}), mechanism=kind)
    assert scm.report.loc["y", "mechanism"] == f"categorical {kind}"
    assert scm.report.loc["y", "accuracy"] > 0.93


def test_units_do_not_matter_and_the_global_generator_rests(capsys):
    frame, state = chain().sample(300, seed=0), torch.get_rng_state()
    plain = fit(chain().graph, frame, mechanism="linear", show_progress=True)
    assert torch.equal(state, torch.get_rng_state()) and "100%" in capsys.readouterr().err
    moved = frame.assign(a=frame["a"] + 1e10, b=frame["b"] * 1e-9)
    other = fit(chain().graph, moved, mechanism="linear")
    values = DoShapley(plain, "y").attribute(frame[:3], seed=0)
    torch.testing.assert_close(
        DoShapley(other, "y").attribute(moved[:3], seed=0), values, atol=1e-3, rtol=0
    )


def test_constant_and_noiseless_columns():
    x = np.arange(30.0)
    frame = pd.DataFrame({"x": x, "same": 7, "y": 2 * x})
    scm = fit(CausalGraph([("x", "y"), ("same", "y")]), frame)
    values = DoShapley(scm, "y").attribute(frame[-1:], n_draws=10_000, seed=0)
    assert values[0].tolist() == approx([29, 0], rel=0.1)


def test_categories_are_drawn_as_they_came(bank):
    drawn = bank.sample(20_000, seed=0)
    shares = drawn["region"].value_counts(normalize=True).to_dict()
    assert shares == approx({"north": 0.5, "south": 0.3, "west": 0.2}, abs=0.03)
    assert drawn.dtypes.to_dict() == loans(10).dtypes.to_dict()
    assert bank.sample(2000, {"region": "west"})["income"].mean() == approx(70, abs=1)


def test_a_categorical_outcome_is_a_probability(bank):
    yes = DoShapley(bank, "approved").explain({**APPLICANT, "approved": "no"}, seed=0)
    assert yes.target_name == "P(approved = yes)"
    assert yes.output.item() == approx(1 / (1 + math.exp(-22 / 8 - 1)), abs=0.02)
    assert yes.unexplained.item() == approx(-yes.output.item())
    no = DoShapley(bank, "approved", target="no").attribute(APPLICANT, seed=0)
    torch.testing.assert_close(no, -yes.values)
    with pytest.raises(ValueError, match="'north', 'south', 'west'"):
        DoShapley(bank, "region").attribute(APPLICANT)


def test_a_tensor_holds_text_as_positions(bank):
    method = DoShapley(bank, "approved")
    numbers = {"region": bank.categories["region"].index("west"), "income": 72, "owner": 1}
    rows = torch.tensor([[numbers[name] for name in method.feature_names]])
    assert torch.equal(method.attribute(rows, seed=0), method.attribute(APPLICANT, seed=0))
    with pytest.raises(ValueError, match="position among"):
        method.attribute(rows + 1)


def test_a_scikit_learn_pipeline(bank):
    frame, reads = loans(500), ["owner", "income", "region"]
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression(max_iter=500))
    model.fit(frame[reads], frame["approved"])
    result = DoShapley(bank, model.predict_proba, reads=reads, target=1).explain(frame[:4], seed=0)
    probabilities = model.predict_proba(frame[reads])[:, 1]
    assert result.output.tolist() == approx(probabilities[:4].tolist())
    assert result.baseline_output[0].item() == approx(probabilities.mean(), abs=0.04)
    with pytest.raises(TypeError, match="predict_proba"):
        DoShapley(bank, model, reads=reads)


def test_a_model_sees_the_rows_exact_values_and_dtypes():
    frame = loans(100).astype({"region": "category"}).assign(owner=[0.1, 0.7] * 50)
    scm, seen = fit(LOANS, frame, mechanism="linear"), []

    def model(table):
        seen.append(table.dtypes)
        return (table["income"] == 50.1) & (table["owner"] == 0.7)

    row = {"region": "west", "income": 50.1, "owner": float(np.float32(0.7))}
    assert DoShapley(scm, model, reads=list(row)).explain(row).output.item() == 1
    assert seen[0].to_dict() == frame.dtypes[list(row)].to_dict()


def test_an_unseen_category(bank):
    method = DoShapley(bank, "approved")
    with pytest.raises(ValueError, match="'region' has the category 'east'"):
        method.attribute({**APPLICANT, "region": "east"})


def test_dropping_missing_values_is_the_users_choice():
    frame = loans(60)
    frame.loc[:2, "income"] = frame.loc[2:3, "region"] = None
    with pytest.raises(ValueError, match=r"4 of 60 rows .*2 in 'region', 3 in 'income'"):
        fit(LOANS, frame)
    assert len(fit(LOANS, frame, drop_missing=True, mechanism="linear").sample(5).dropna()) == 5


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([*map(str, range(29)), "?"], {}, r"looks like numbers, but holds text such as '\?'"),
        ([f"{70 + i % 5} kg" for i in range(30)], {}, "looks like numbers.*'70 kg'"),
        ([f"id{i}" for i in range(30)], {}, "has 30 categories"),
        ([*range(29), np.inf], {}, "finite"),
        (pd.date_range("2020", periods=30), {}, "has the type datetime"),
        (range(30), {"mechanism": "tree"}, "mechanism is 'tree'"),
        (range(30), {"mechanism": {"z": "flow"}}, "no variable 'z'"),
        (range(30), {"categorical": "x"}, "list of names"),
        ([None] * 25 + [1, 2, 3, 4, 5], {"drop_missing": True}, "at least 10 complete rows"),
    ],
)
def test_bad_tables(x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(PAIR, pd.DataFrame({"x": x, "y": range(30)}), **options)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "no function .* for 'y'"),
        (lambda p, e: p["z"], "reads 'z', but in the graph its parents are: 'x'"),
        (lambda p, e: e[:, None], r"one number for each draw.* gave \(5, 1\)"),
        (lambda p, e: e / 0, "NaN or infinity"),
    ],
)
def test_bad_equations(y, message):
    with pytest.raises(ValueError, match=message):
        StructuralCausalModel.from_equations(PAIR, {"x": lambda p, e: 1, "y": y}).sample(5)


def test_a_sample_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="n_rows is 100,000,000,000, and at most"):
        chain().sample(10**11)


def test_what_needs_a_fit_says_so(tmp_path):
    with pytest.raises(ValueError, match="Call `fit`"):
        DoShapley(StructuralCausalModel(PAIR), "y")
    with pytest.raises(ValueError, match="can be saved"):
        chain().save(tmp_path / "model")


def test_a_hidden_cause_needs_a_mechanism_that_can_hold_it():
    with pytest.raises(ValueError, match="'x' has a hidden cause, which the mechanism 'trees'"):
        fit(front_door().graph, front_door().sample(20, seed=0), mechanism="trees")


def test_a_hidden_cause_is_fitted_with_a_network_and_refitted():
    system = front_door()
    kinds = {"m": "linear", "y": "network", "x": "linear"}
    scm = fit(system.graph, system.sample(200, seed=0), mechanism=kinds, n_refits=2)
    found = DoShapley(scm, "y").explain({"x": 1, "m": 2}, seed=0)
    assert scm.report.loc["y", "mechanism"] == "network" and (found.fit_error > 0).all()
    assert found.values[0].tolist() == approx([3, 3], abs=1)
