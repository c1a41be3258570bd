import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from captum_api import Explanation
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from causal_examples import LOANS, chain, fit, front_door, loans, random_equations, random_graph

WRONG = CausalGraph([("heat", "fans"), ("fans", "faults")])
ROW = {"heat": 0.0, "fans": 1.0}


@pytest.fixture(scope="module")
def servers():
    heat, *noise = np.random.default_rng(0).normal(size=(3, 1000))
    fans = heat + 0.5 * noise[0]
    return pd.DataFrame({"heat": heat, "fans": fans, "faults": 3 * heat - fans + noise[1]})


def pairs(scm):
    return [{one.cause, one.effect} for one in scm.missing_arrows.itertuples()]


def test_a_missing_arrow_is_said_first_with_the_values_that_it_would_give(servers, tmp_path):
    fit(WRONG, servers).save(tmp_path / "model")
    method = DoShapley(StructuralCausalModel.load(tmp_path / "model"), "faults")
    method.explain(ROW, seed=0).save(tmp_path / "e")
    found = Explanation.load(tmp_path / "e")
    (arrow,) = found.missing_arrows
    assert (arrow.cause, arrow.effect) == found.added_arrow == ("heat", "faults")
    assert arrow.correlation == approx((1.8 / 2.8) ** 0.5, abs=0.1)
    assert (found.values[0, 1], found.amended_values[0, 1]) == approx((1.4, -1), abs=0.2)
    first, second = repr(found).splitlines()[1:3]
    assert first.startswith("The table contradicts the graph") and "'heat' and 'faults'" in first
    assert second.endswith(f"to {found.amended_values[0, 1]:+.3g}.") and "of 'fans' most" in second
    assert "on average" in repr(method.explain(servers[:5], n_draws=20)).splitlines()[2]

    mended = fit(CausalGraph([*WRONG.edges, found.added_arrow]), servers, mechanism="linear")
    right = DoShapley(mended, "faults").explain(ROW, seed=0)
    assert right.missing_arrows == [] and "contradicts" not in repr(right)
    torch.testing.assert_close(right.values, found.amended_values, atol=0.1, rtol=0)


def test_an_arrow_that_brings_in_a_new_cause(servers):
    scm = fit(
        CausalGraph([("heat", "faults")], variables=["fans"]),
        servers.assign(fans=servers["fans"] - servers["heat"]),
        mechanism="linear",
    )
    found = DoShapley(scm, "faults").explain(ROW, seed=0)
    assert found.added_arrow == ("fans", "faults") and found.values[0, 0] == 0
    assert found.amended_values[0, 0].item() == approx(-1, abs=0.2)
    without = DoShapley(scm, "faults").explain({"heat": 0.0}, seed=0)
    assert without.amended_values is None and "contradicts" in repr(without)


def test_an_arrow_that_cannot_move_the_values_is_only_named(servers):
    found = DoShapley(fit(WRONG, servers, mechanism="linear"), "fans").explain(ROW, seed=0)
    assert len(found.missing_arrows) == 1 and found.added_arrow is None


@pytest.mark.parametrize("effect", [lambda a, b: a**2, lambda a, b: a * b, lambda a, b: a > 1])
def test_arrows_that_have_no_slope_are_found(effect):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    frame = pd.DataFrame({"a": a, "b": b, "y": b + 2 * effect(a, b) + noise})
    assert pairs(fit(CausalGraph([("b", "y")], variables=["a"]), frame, mechanism="linear")) == [
        {"a", "y"}
    ]


def test_categories_and_hidden_causes():
    frame, system = loans(1000), front_door()
    assert pairs(fit(LOANS, frame, mechanism="linear")) == []
    without = CausalGraph(LOANS.edges[1:], variables=["region"])
    assert pairs(fit(without, frame, mechanism="linear")) == [{"region", "income"}]
    frame = system.sample(500, seed=0)
    assert pairs(fit(system.graph, frame, mechanism="linear")) == []
    assert pairs(fit(CausalGraph(system.graph.edges), frame, mechanism="linear")) == [{"x", "y"}]


def test_true_graphs_pass_however_many_pairs_are_tested():
    alarms = 0
    for seed in range(10):
        graph = random_graph(5, seed)
        frame = StructuralCausalModel.from_equations(graph, random_equations(graph)).sample(
            250, seed=seed
        )
        alarms += bool(pairs(fit(graph, frame, mechanism="smooth")))
        frame = pd.DataFrame(np.random.default_rng(seed).lognormal(size=(250, 12)))
        alarms += bool(pairs(fit(CausalGraph([], variables=range(12)), frame)))
    assert alarms <= 2


def test_what_was_not_checked_is_not_called_right(servers):
    assert "No table can check an arrow's direction" in repr(fit(WRONG, servers[:30]).report)
    assert DoShapley(chain(), "y").explain({"a": 1, "b": 4}).missing_arrows is None
    with pytest.raises(ValueError, match="not checked"):
        _ = chain().missing_arrows
