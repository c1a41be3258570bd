import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from causal_examples import fit

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST = FIXTURES / "causal_model_v1.safetensors"
# It lacks the arrow from a to y.
GRAPH = CausalGraph([("a", "count"), ("a", "b"), ("count", "y"), ("b", "y"), ("b", "kind")])
KINDS = {"count": "smooth", "b": "trees", "kind": "network", "y": "linear"}


def table(n=200):
    random = np.random.default_rng(0)
    a, *noise = random.normal(size=(4, n))
    count, b = random.poisson(np.exp(a / 2)), 3 * (a > 0) + noise[0]
    kind = np.where(b + noise[1] > 1, "big", "small")
    y = count + b + 2 * a + noise[2]
    return pd.DataFrame({"a": a, "count": count, "b": b, "kind": kind, "y": y})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    scm, path = fit(GRAPH, table(), mechanism=KINDS, n_refits=2), tmp_path_factory.mktemp("m") / "m"
    scm.save(path)
    return scm, path


def test_a_saved_model_comes_back(saved):
    scm, path = saved
    loaded = StructuralCausalModel.load(path)
    assert_frame_equal(loaded.sample(50, seed=0), scm.sample(50, seed=0))
    assert_frame_equal(loaded.report, scm.report)
    assert_frame_equal(loaded.missing_arrows, scm.missing_arrows)
    one, other = (DoShapley(m, "y").explain(table()[:2], n_draws=40, seed=0) for m in (scm, loaded))
    for name in "values", "margin", "amended_values":
        torch.testing.assert_close(getattr(one, name), getattr(other, name))
    assert [file.name for file in path.parent.iterdir()] == ["m"]


def test_it_holds_no_cell_of_the_table(saved):
    numbers = [weight.double().flatten().numpy() for weight in load_file(saved[1]).values()]
    with safe_open(saved[1], "pt") as file:
        json.loads(file.metadata()["record"], parse_float=lambda x: numbers.append([float(x)]))
    numbers, cells = np.concatenate(numbers), table()[["a", "b", "y"]]
    for values in cells, (cells - cells.mean()) / cells.std(ddof=0):
        assert not np.isin(values.to_numpy().round(10), numbers.round(10)).any()


@pytest.mark.parametrize(
    ("version", "outcome", "row", "values", "refit"),
    [
        (
            1,
            "approved",
            {"region": "west", "income": 72.0, "owner": True},
            [0.175466, 0.195616, 0.026897],
            None,
        ),
        (2, "y", {"a": 1.0, "b": 4.0}, [3.031496, 8.976225], [3.098420, 9.090642]),
        (
            3,
            "y",
            {"a": 1.0, "count": 2, "b": 4.0},
            [1.648219, 0.898297, 3.03354, 0.0],
            [1.711616, 0.805117, 2.967217, 0.0],
        ),
    ],
)
def test_each_version_gives_the_values_that_it_gave(version, outcome, row, values, refit, tmp_path):
    scm = StructuralCausalModel.load(FIXTURES / f"causal_model_v{version}.safetensors")
    scm.save(tmp_path / "again")
    for model in scm, StructuralCausalModel.load(tmp_path / "again"):
        found = DoShapley(model, outcome).explain(row, seed=0)
        assert found.values[0].tolist() == approx(values, abs=1e-4)
        assert refit is None or found.refit_values[0, 1].tolist() == approx(refit, abs=1e-4)
        assert found.margin.isfinite().all() == (refit is not None)
        assert found.added_arrow == (("a", "y") if version == 3 else None)
        assert (found.missing_arrows is None) == (version < 3)


def test_the_first_version_keeps_its_graph_and_report():
    scm = StructuralCausalModel.load(FIRST)
    assert scm.graph.confounders == (("owner", "income"),)
    assert scm.report["mechanism"].tolist()[:2] == ["categorical linear", "flow"]


def test_other_files_are_refused(tmp_path):
    with safe_open(FIRST, "pt") as file:
        header, weights = file.metadata(), load_file(FIRST)
    cases = {
        "not a file that": (weights, {}),
        "Upgrade": (weights, {**header, "version": "99"}),
        "damaged.*KeyError": ({}, header),
        "wrong shape": ({**weights, "0.linear.0.bias": torch.ones(1, 1)}, header),
    }
    for number, (message, (tensors, metadata)) in enumerate(cases.items()):
        save_file(tensors, tmp_path / str(number), metadata or None)
        with pytest.raises(ValueError, match=message):
            StructuralCausalModel.load(tmp_path / str(number))
    (tmp_path / "cut").write_bytes(FIRST.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        StructuralCausalModel.load(tmp_path / "cut")


@pytest.mark.parametrize("key", ["0.slices", "1.bias", "2.children", "refit1.4.slopes"])
def test_a_file_that_lacks_a_weight_is_refused_when_it_is_opened(saved, key, tmp_path):
    with safe_open(saved[1], "pt") as file:
        header, weights = file.metadata(), load_file(saved[1])
    del weights[key]
    save_file(weights, tmp_path / "m", header)
    with pytest.raises(ValueError, match="damaged"):
        StructuralCausalModel.load(tmp_path / "m")
