from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import Attribution
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch.testing import assert_close

from captum_api import Explanation, importance
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel, _simulation, _solving
from causal_examples import (
    chain,
    front_door,
    naive_values,
    noiseless_game,
    random_equations,
    random_graph,
)

ROW = pd.DataFrame({"a": [1.0], "b": [4.0]})


def random_method(n, seed, noise=1.0):
    graph = random_graph(n, seed)
    equations = random_equations(graph, noise)
    return DoShapley(StructuralCausalModel.from_equations(graph, equations), "y"), graph, equations


@pytest.mark.parametrize("rule", ["shapley", "api"])
@pytest.mark.parametrize("n", range(1, 10))
def test_values_equal_the_formula_over_all_coalitions(n, rule):
    for seed in range(3):
        method, graph, equations = random_method(n, seed, noise=0.0)
        rows = torch.randn(1, n)
        row = dict(zip(method.feature_names, rows[0].tolist(), strict=True))
        expected = naive_values(noiseless_game(graph, equations, row), method.feature_names, rule)
        result = method.explain(rows, rule=rule, direction="up", n_draws=2)
        assert result.values[0].tolist() == approx(expected, abs=1e-4)
        assert (result.estimator, result.n_evaluations) == ("exact", graph.count_classes("y"))


@pytest.mark.parametrize(
    ("scm", "row", "rule", "expected"),
    [
        (chain(), [1.0, 4.0], "shapley", [3, 9]),
        (chain(), [1.0, 4.0], "api", [6, 12]),
        (front_door(), [1.0, 2.0], "shapley", [3, 3]),
    ],
)
def test_known_values(scm, row, rule, expected):
    values = DoShapley(scm, "y").attribute(torch.tensor([row]), rule=rule, n_draws=100_000, seed=0)
    assert values[0].tolist() == approx(expected, rel=0.002)


@pytest.mark.parametrize("estimator", ["auto", "difference", "flips", "posterior"])
def test_api_takes_the_side_to_which_each_row_moved(estimator):
    rows, options = torch.tensor([[1.0, 4], [-1, -4]]), {"rule": "api", "seed": 0}
    found = DoShapley(chain(), "y").explain(rows, estimator=estimator, **options)
    assert found.direction.tolist() == [1, -1]
    assert_close(found.values, torch.tensor([[6.0, 12], [-6, -12]]), atol=0.1, rtol=0)
    up = DoShapley(chain(), "y").attribute(rows[1:], direction="up", **options)
    assert up[0].tolist() == approx([-3, -9], abs=0.1)


def test_an_unidentifiable_effect_is_refused_unless_allowed():
    graph = CausalGraph([("x", "y")], [("x", "y")])
    equations = {"x": lambda p, e: p["x", "y"], "y": lambda p, e: 2 * p["x"] + p["x", "y"]}
    scm = StructuralCausalModel.from_equations(graph, equations)
    with pytest.raises(ValueError, match=r"'x' .* not identifiable"):
        DoShapley(scm, "y")
    with pytest.raises(ValueError, match=r"'x' .* not identifiable"):
        DoShapley(scm, lambda frame: frame["y"], reads=["y"])
    assert DoShapley(scm, lambda frame: frame["x"], reads=["x"]).feature_names == ["x", "y"]
    values = DoShapley(scm, "y", allow_unidentifiable=True).attribute({"x": 1})
    assert values.item() == approx(2, abs=0.05)


@settings(max_examples=15)
@given(st.integers(1, 7), st.integers(0, 10**6), st.sampled_from(["exact", "difference"]))
def test_values_add_up_and_spare_non_ancestors(n, seed, estimator):
    method, graph, _ = random_method(n, seed)
    result = method.explain(torch.randn(2, n), n_draws=40, estimator=estimator, n_samples=4)
    assert_close(result.values.sum(1), result.output - result.baseline_output, atol=1e-4, rtol=0)
    idle = [i for i, name in enumerate(method.feature_names) if not graph.reduce([name], "y")]
    assert not result.values[:, idle].any() and not result.std_error[:, idle].any()


@pytest.mark.parametrize("options", [{}, {"rule": "api"}, {"estimator": "difference"}])
def test_a_row_depends_on_neither_batching_nor_other_rows(options, monkeypatch):
    method, *_ = random_method(6, 1)
    rows, options = torch.randn(3, 6), {"n_draws": 40, "seed": 5, "n_samples": 6, **options}
    state = torch.get_rng_state()
    together = method.explain(rows, **options)
    assert torch.equal(state, torch.get_rng_state())
    assert_close(method.attribute(rows[2:], **options), together.values[2:])
    monkeypatch.setattr(_simulation, "MAX_CELLS", 1000)
    monkeypatch.setattr(_solving, "MAX_CELLS", 1000)
    monkeypatch.setattr(_solving, "CLASSES_PER_PASS", 5)
    apart = method.explain(rows, **options)
    assert_close((apart.values, apart.std_error), (together.values, together.std_error))


@pytest.mark.parametrize("options", [{}, {"rule": "api"}, {"estimator": "difference"}])
def test_standard_errors_match_the_spread_over_seeds(options):
    method, *_ = random_method(4, 5)
    rows = torch.tensor([[0.5, -1.0, 1.5, 0.3]])
    runs = [method.explain(rows, n_draws=100, n_samples=16, seed=s, **options) for s in range(40)]
    spread = torch.cat([run.values for run in runs]).var(0).sum().sqrt()
    claimed = torch.cat([run.std_error for run in runs]).square().mean(0).sum().sqrt()
    assert 0.7 < claimed / spread < (2 if "estimator" in options else 1.3)


def test_above_the_budget_it_samples_through_the_cache():
    method, graph, _ = random_method(9, 0)
    rows, r = torch.randn(1, 9), graph.count_classes("y")
    exact = method.explain(rows, n_draws=100, seed=0, max_evaluations=r)
    sampled = method.explain(rows, n_draws=100, seed=0, max_evaluations=r - 1)
    assert (exact.estimator, sampled.estimator) == ("exact", "difference")
    assert sampled.n_evaluations < r
    long = method.explain(rows, n_draws=100, seed=0, estimator="difference", n_samples=2000)
    assert long.n_evaluations <= r
    assert_close(long.values, exact.values, atol=0.02, rtol=0)
    with pytest.raises(ValueError, match="raise max_evaluations"):
        method.explain(rows, max_evaluations=r - 1, estimator="exact")


def test_a_chain_of_100_is_exact():
    graph = CausalGraph(pairwise(range(101)))
    equations = {i: lambda p, e, i=i: p[i - 1] if i else 0 * e for i in range(101)}
    method = DoShapley(StructuralCausalModel.from_equations(graph, equations), 100)
    result = method.explain(torch.ones(1, 100), n_draws=20)
    assert (result.estimator, result.n_evaluations) == ("exact", 101)
    assert result.values[0].tolist() == approx([0.01] * 100)
    api = method.explain(torch.ones(1, 100), rule="api", n_draws=2, n_samples=2)
    assert api.values[0].tolist() == approx([1] * 100) and api.n_evaluations == 101


def test_only_what_lies_between_is_drawn_and_only_once():
    drawn = dict.fromkeys(["a", "b", "y", "aside"], 0)

    def counting(name):
        def equation(parents, noise):
            drawn[name] += len(noise)
            return noise.add_(sum(parents.values()))

        return equation

    graph = CausalGraph([("a", "b"), ("b", "y"), ("a", "aside")])
    scm = StructuralCausalModel.from_equations(graph, {name: counting(name) for name in drawn})
    values = DoShapley(scm, "y").attribute(ROW, n_draws=1000, seed=0)
    assert drawn == {"a": 1000, "b": 2000, "y": 3000, "aside": 0}
    assert values[0].tolist() == approx([0.5, 3.5, 0], abs=0.02)


def test_the_explanation(tmp_path, capsys):
    method = DoShapley(chain(), "y")
    rows = pd.DataFrame({"y": [13.5, None], "b": [4, -2], "a": [1, 0], "note": ["x", "z"]})
    result = method.explain(rows, rule="api", pairs=True, seed=0, show_progress=True)
    assert isinstance(method, Attribution) and "100%" in capsys.readouterr().err
    assert result.unexplained[0] == approx(1.5, abs=0.02) and result.unexplained[1].isnan()
    assert result.negative_pairs[0].flatten().tolist() == approx([0, -3, -3, 0], abs=0.05)
    assert method.explain(ROW).unexplained is None
    result.save(tmp_path / "e")
    assert_close(Explanation.load(tmp_path / "e").to_attribution(), result.values)
    shares = importance(method.explain(rows, seed=0))["mean_share"].to_dict()
    assert shares == approx({"a": 0.125, "b": 0.875}, abs=0.01)


@pytest.mark.parametrize(
    "rows", [ROW.iloc[0], {"b": 4, "a": 1}, ROW.to_dict("list"), np.array([[1, 4]])]
)
def test_forms_of_a_row(rows):
    method = DoShapley(chain(), "y")
    assert_close(method.attribute(rows, seed=0), method.attribute(ROW, seed=0))


def test_tuples_and_float64_come_back():
    (values,) = DoShapley(chain(), "y").attribute((torch.tensor([[1, 4]], dtype=torch.float64),))
    assert values.dtype == torch.float64 and values.shape == (1, 2)


@pytest.mark.parametrize("rule", ["shapley", "api"])
def test_an_outcome_without_causes(rule):
    assert DoShapley(chain(), "a").attribute({"a": 1}, rule=rule).tolist() == [[0, 0]]


def test_a_module_gets_its_columns_in_its_order_and_dtype():
    model = torch.nn.Linear(2, 2, bias=False, dtype=torch.float64)
    model.weight.data = torch.tensor([[0, 0], [3, 1]], dtype=torch.float64)
    method = DoShapley(chain(), model, reads=["b", "a"], target=1)
    assert method.feature_names == ["a", "b", "y"]
    values = method.attribute(torch.tensor([[1, 4, torch.nan]]), n_draws=10_000, seed=0)
    assert values[0].tolist() == approx([4, 9, 0], abs=0.02)
    assert not method.attribute(ROW, target=0).any() and model.weight.grad is None


def test_a_module_in_training_mode():
    with pytest.raises(ValueError, match="eval"):
        DoShapley(chain(), torch.nn.BatchNorm1d(1), reads=["b"]).attribute(ROW)
    with pytest.warns(UserWarning, match="dropout"):
        DoShapley(chain(), torch.nn.Dropout(), reads=["b"]).attribute(ROW)


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("Y", {}, "Did you mean 'y'"),
        ("y", {"reads": ["a"]}, "is for a model"),
        ("y", {"target": 1}, "takes no target"),
        (len, {}, "Pass the variables that the model reads"),
        (len, {"reads": ["a", "c"]}, "no variable 'c'.*variables="),
        (len, {"reads": ["a", "a"]}, "each once"),
        (len, {"reads": ["a"], "target": "yes"}, "number of the model's output"),
        (len, {"reads": ["a"]}, r"gave \(\) for"),
        (lambda frame: frame, {"reads": ["a", "b"]}, "has 2 outputs"),
        (lambda frame: frame, {"reads": ["a", "b"], "target": 2}, "from 0 to 1"),
        (lambda frame: (frame, 0), {"reads": ["a"]}, "gave a tuple"),
        (lambda frame: ["no"] * len(frame), {"reads": ["a"]}, "predict_proba"),
        (lambda frame: frame.where(frame > 0), {"reads": ["a"]}, r"NaN .* coalition \[\]"),
    ],
)
def test_bad_outcomes(outcome, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DoShapley(chain(), outcome, **options).attribute(ROW)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROW.rename(columns={"b": "B"}), {}, "no column 'b'. Did you mean 'B'"),
        (ROW[["a", "b", "b"]], {}, "2 columns 'b'"),
        (ROW.assign(a=None), {}, r"1 of 1 rows have missing values \(1 in 'a'\)"),
        (ROW.assign(a=np.inf), {}, "finite numbers"),
        (ROW.assign(a="high"), {}, "such as 'high'"),
        (ROW[:0], {}, "no rows"),
        (torch.ones(2), {}, r"Pass \(B, 2\)"),
        ([1, 4], {}, "DataFrame or a tensor"),
        (ROW, {"rule": "banzhaf"}, "rule is"),
        (ROW, {"estimator": "gradient"}, "has no gradient"),
        (ROW, {"estimator": "guess"}, "estimator is"),
        (ROW, {"direction": "left"}, "direction is"),
        (ROW, {"n_draws": 1}, "at least 2"),
        (ROW, {"n_draws": 10**11}, "n_draws is 100,000,000,000, and at most"),
        (ROW, {"n_samples": 0}, "n_samples is 0"),
        (ROW, {"max_evaluations": 2}, "needs 4 evaluations"),
        (ROW, {"seed": 0.5}, "seed"),
    ],
)
def test_bad_rows_and_options(rows, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DoShapley(chain(), "y").explain(rows, **options)
