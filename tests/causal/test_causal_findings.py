import pytest

from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel

# Either root opens the valve, and the outcome needs the valve and the pump.
SYSTEM = StructuralCausalModel.from_equations(
    CausalGraph(
        [("a", "valve"), ("b", "valve"), ("valve", "y"), ("pump", "y")], variables=["lone"]
    ),
    dict.fromkeys(["lone", "a", "b", "pump"], lambda p, e: e / 100)
    | {"valve": lambda p, e: p["a"].maximum(p["b"]), "y": lambda p, e: p["valve"] * p["pump"]},
)
ROWS = {"a": [1, 0], "b": [1, 1], "valve": [1, 1], "pump": [1, 1]}


@pytest.mark.parametrize("options", [{}, {"rule": "api"}, {"estimator": "difference"}])
def test_setting_a_cause_is_enough_for_its_effects(options):
    found = DoShapley(SYSTEM, "y").explain(ROWS, n_draws=40, evidence=True, seed=0, **options)

    def named(sets):
        return {" ".join(sorted(found.feature_names[i] for i in members)) for members in sets}

    both, one = found.evidence
    assert named(both.sufficient) == {"a pump", "b pump", "pump valve"}
    assert named(both.necessary) == {"pump", "a b valve"}
    assert named(one.sufficient) == {"b pump", "pump valve"}
    assert both.complete == ("estimator" not in options)


@pytest.mark.parametrize("options", [{}, {"estimator": "difference"}])
def test_a_cause_backs_up_its_effect(options):
    found = DoShapley(SYSTEM, "y").explain(ROWS, n_draws=40, backups=True, seed=0, **options)
    names = found.feature_names
    covers = {names[one.feature]: [names[i] for i in one.cover] for one in found.backups[1]}
    assert covers == {"b": ["valve"], "valve": ["b"]}
    lost = dict(zip(names, found.leave_one_out[1].tolist(), strict=True))
    assert lost == pytest.approx(dict.fromkeys(names, 0) | {"pump": 1}, abs=0.02)


def test_an_outcome_without_causes_has_none():
    found = DoShapley(SYSTEM, "lone").explain({"a": 1}, evidence=True, backups=True)
    (evidence,) = found.evidence
    assert found.backups == [[]]
    assert evidence.sufficient == evidence.necessary == [] and evidence.complete


def test_walks_leave_the_search_some_of_the_budget():
    names = [f"x{i}" for i in range(9)]
    equations = dict.fromkeys(names, lambda p, e: e / 100) | {"y": lambda p, e: p["x0"] * p["x5"]}
    scm = StructuralCausalModel.from_equations([(name, "y") for name in names], equations)
    options = {"n_draws": 20, "max_evaluations": 300, "seed": 0, "evidence": True}
    found = DoShapley(scm, "y").explain(dict.fromkeys(names, 1), **options)
    assert found.evidence[0].sufficient == [(0, 5)] and found.n_evaluations <= 300
