import pytest
import torch

from captum_api import Explanation
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from captum_api.visualization import plot_bars
from causal_examples import LOANS, chain, fit, loans


def test_the_spread_is_that_of_least_squares():
    frame = chain().sample(400, seed=0)
    scm = fit(CausalGraph([("b", "y")]), frame, mechanism="linear", n_refits=100)
    explanation = DoShapley(scm, "y").explain({"b": frame["b"].mean() + 4}, seed=0)
    # The value is slope × (b − mean): y has noise 1, and both factors have the usual error.
    spread = frame["b"].std()
    expected = ((4 / spread) ** 2 + (3 * spread) ** 2) ** 0.5 / 400**0.5
    assert float(explanation.fit_error) == pytest.approx(expected, rel=0.25)
    assert explanation.fit_error > 5 * explanation.std_error


def test_refits_leave_the_values_alone_and_are_saved(tmp_path):
    frame = loans(60)
    frame.loc[0, "region"] = "east"  # A category of one row.
    plain, scm = (fit(LOANS, frame, mechanism="linear", n_refits=count) for count in (0, 3))
    scm.save(tmp_path / "model")
    without, found, again = (
        DoShapley(model, "approved").explain(frame[:2], n_draws=40, seed=0)
        for model in (plain, scm, StructuralCausalModel.load(tmp_path / "model"))
    )
    assert without.fit_error is None and torch.equal(without.values, found.values)
    assert found.refit_values.shape == (2, 3, 3) and (found.fit_error > 0).all()
    assert torch.equal(again.refit_values, found.refit_values)
    assert "region = east" in repr(found)
    dots = plot_bars(found[1]).axes[0].collections[-1].get_offsets()[:, 0]
    assert sorted(dots) == sorted(found.refit_values[1].flatten().tolist())


def test_the_margin_holds_the_truth_of_a_small_table():
    held = []
    for seed in range(15):
        scm = fit(chain().graph, chain().sample(200, seed=seed), seed=seed, n_refits=10)
        found = DoShapley(scm, "y").explain({"a": 1, "b": 4}, n_draws=200, seed=seed)
        held += ((found.values - torch.tensor([3, 9])).abs() <= found.margin)[0].tolist()
        assert (found.margin < 2.5).all() and (found.margin > 4 * found.std_error).all()
    assert sum(held) >= 26


def test_refits_are_the_default_and_only_a_fit_needs_them(tmp_path):
    frame, row = chain().sample(50, seed=0), {"a": 1, "b": 4}
    usual = StructuralCausalModel(chain().graph).fit(frame, seed=0, show_progress=False)
    models = usual, fit(chain().graph, frame, n_refits=0), chain()
    covered, quick, given = (DoShapley(m, "y").explain(row, n_draws=100, seed=0) for m in models)
    assert covered.refit_values.shape[1] == 10
    assert f"± {covered.margin[0, 0]:.2g}" in repr(covered)
    assert covered.to_frame()["margin"].tolist() == covered.margin[0].tolist()
    assert quick.margin.isnan().all() and "±" not in repr(quick) and (quick.std_error > 0).all()
    torch.testing.assert_close(given.margin, 2.093 * given.std_error, rtol=1e-3, atol=0)
    for found in covered, quick, given:
        found.save(tmp_path / "e")
        margin = Explanation.load(tmp_path / "e").margin
        torch.testing.assert_close(margin, found.margin, equal_nan=True)


def test_unused_columns_are_named(capsys):
    frame = chain().sample(20, seed=0).assign(note="ok")
    scm = fit(chain().graph, frame, mechanism="linear", show_progress=True)
    assert scm.unused_columns == ["note"] and "not used: 'note'" in capsys.readouterr().err


def test_one_refit_is_refused():
    with pytest.raises(ValueError, match="no spread"):
        fit(LOANS, loans(20), n_refits=1)
