import csv
import io
import json
import shlex

import pandas as pd
import pytest
import torch
from matplotlib.colors import to_hex
from PIL import Image
from pytest import approx

from captum_api import Explanation
from captum_api.causal import CausalGraph, DoShapley, StructuralCausalModel
from captum_api.cli import main
from captum_api.cli.causal import _report
from captum_api.visualization import new_figure, plot_graph
from captum_api.visualization._palette import BLUE
from causal_examples import LOANS, chain, front_door, loans


@pytest.fixture
def command(tmp_path, blank_pictures):
    def run(frame, graph, options, **form):
        frame.to_csv(tmp_path / "table.csv", index=False, **form)
        edges = [("source", "target"), *graph.edges]
        (tmp_path / "edges.csv").write_text("\n".join(map(",".join, edges)), encoding="utf-8")
        files = [tmp_path / "table.csv", "--graph", tmp_path / "edges.csv", "--out", tmp_path / "o"]
        quick = ["--mechanism", "linear", "--n-refits", "2"]
        return main(["causal", *map(str, files), *quick, *shlex.split(options)])

    return run


def test_one_row_under_a_confounder(command, tmp_path, capsys, real_pictures):
    system = front_door()
    frame = system.sample(2000, seed=0).rename(columns=str.upper)
    frame.loc[3], frame.loc[0, "M"] = [1, 2, 7], None
    options = "--outcome Y --row 3 --confounded x Y --drop-missing --n-refits 0"
    assert command(frame, system.graph, options, sep=";", decimal=",") == 0
    printed = capsys.readouterr().out
    assert printed.startswith("Coalitions: 3 irreducible, of 2^2 (exact)\nIdentifiable: yes\n")
    assert "1 of 2000 rows have missing values" in printed and "there is no margin" in printed

    out = tmp_path / "o"
    (row,) = json.loads((out / "explanation.json").read_text())["rows"]
    values = {feature["feature"]: feature["value"] for feature in row["features"]}
    assert row["row"] == 3 and values == approx({"x": 3, "m": 3}, rel=0.15)
    assert row["output"] + row["unexplained"] == approx(7)
    again = DoShapley(StructuralCausalModel.load(out / "model.safetensors"), "y")
    saved = Explanation.load(out / "explanation.safetensors")
    torch.testing.assert_close(again.attribute({"x": 1, "m": 2}, seed=0), saved.values)
    assert Image.open(out / "explanation.png").width > 500


def test_importance_of_a_category(command, tmp_path):
    options = "--outcome approved --target NO --max-rows 7 --rule api --n-draws 100"
    assert command(loans(200), LOANS, options) == 0
    record = json.loads((tmp_path / "o" / "explanation.json").read_text())
    assert (record["target_name"], len(record["rows"])) == ("P(approved = no)", 7)
    assert record["importance"][-1]["feature"] == "owner"


@pytest.mark.parametrize("target", ["1000001", "1000001.0"])
def test_a_target_keeps_all_its_digits(command, tmp_path, target):
    frame = chain().sample(60, seed=0).assign(y=[1000001, 1000002, 1000002] * 20)
    assert command(frame, chain().graph, f"--outcome y --target {target} --row 0") == 0
    record = json.loads((tmp_path / "o" / "explanation.json").read_text())
    assert record["baseline_output"] == approx(1 / 3, abs=0.05)


@pytest.mark.parametrize("which", ["--row 0", "--max-rows 3"])
def test_refits_and_unused_columns(command, tmp_path, capsys, which):
    frame = chain().sample(60, seed=0).assign(note="ok", Colour=1)
    assert command(frame, chain().graph, f"--outcome y {which} --n-refits 3 --n-draws 40") == 0
    printed = capsys.readouterr().out
    assert "not used: 'note', 'Colour'" in printed and "covers the fit" in printed
    record = json.loads((tmp_path / "o" / "explanation.json").read_text())
    assert (record["unused_columns"], record["n_refits"]) == (["note", "Colour"], 3)
    saved = Explanation.load(tmp_path / "o" / "explanation.safetensors")
    assert [f["fit_error"] for f in record["rows"][0]["features"]] == approx(saved.fit_error[0])
    spread = {line["feature"]: line["fit_error"] for line in record["importance"]}
    assert spread["a"] == approx(float(saved.refit_values[..., 0].abs().mean(0).std()), rel=1e-4)
    if which == "--row 0":
        assert f"{saved.margin[0, 0]:.4g}" in printed


def test_names_stay_text(command, capsys, real_pictures):
    name = "$\\bad{$\x1b[2J"
    frame = chain().sample(50, seed=0).rename(columns={"b": name})
    options = f"--outcome {shlex.quote(name)} --row 0 --confounded a {shlex.quote(name)}"
    assert command(frame, CausalGraph([("a", name)]), options + " --allow-unidentifiable") == 0
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "Identifiable: no" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outcome aproved", "Did you mean 'approved'?"),
        ("--outcome region", "No edge"),
        ("--outcome approved --confounded income approved", "'income' on 'approved' is not iden"),
        ("--outcome approved --confounded incom owner", "--confounded"),
        ("--outcome approved --row 40", "Pass 0 to 39"),
        ("--outcome approved --target maybe", "It has: 'no', 'yes'"),
        ("--outcome income --target 1", "is a number"),
        ("--outcome approved --max-evaluations 2", "needs 6 evaluations"),
        ("--outcome approved --n-draws 100000000000", "at most 125,000,000 draws"),
        ("--outcome approved --n-refits 1", "--n-refits is 1"),
        ("--outcome approved --encoding klingon", "not a text encoding"),
    ],
)
def test_mistakes_are_found_before_the_fit(command, options, message, tmp_path, capsys):
    assert command(loans(40), LOANS, options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "o").exists()


def test_missing_values_are_counted(command, capsys):
    frame = loans(40)
    frame.loc[[5, 9], "income"] = None
    assert command(frame, LOANS, "--outcome approved") == 2
    error = capsys.readouterr().err
    assert "2 of 40 rows" in error and "--drop-missing" in error and "line 7" in error


def test_the_graph_is_coloured_by_value():
    system = front_door()
    explanation = DoShapley(system, "y").explain({"x": [1, 0], "m": [-2, 0]}, seed=0)
    figure = plot_graph(system.graph, explanation, example=0)
    figure.savefig(io.BytesIO())
    texts = figure.axes[0].texts
    boxes = {text.get_text().split()[0]: text for text in texts if text.get_text()}
    x, m = (boxes[name].get_bbox_patch().get_facecolor() for name in "xm")
    assert to_hex(m) == BLUE and 1 > x[0] > x[2] > 0.5
    assert [boxes[name].get_position()[1] for name in "xmy"] == [0, 1, 2]
    assert len(texts) - len(boxes) == 3  # two edges and the confounder
    with pytest.raises(ValueError, match="not in the graph"):
        plot_graph(chain().graph, explanation, example=0)


def test_evidence_names_the_cause_that_screens_off_the_other(command, tmp_path, capsys):
    frame = chain().sample(200, seed=0).rename(columns={"a": "x", "b": "m"})
    frame.loc[3] = [1, 3, 9]
    options = "--outcome y --row 3 --evidence 0.85 --backups"
    assert command(frame, CausalGraph([("x", "m"), ("m", "y")]), options) == 0
    (row,) = json.loads((tmp_path / "o" / "explanation.json").read_text())["rows"]
    assert [members["names"] for members in row["evidence"]["sufficient"]] == [["m"]]
    assert (0, [1]) in [(one["feature"], one["cover"]) for one in row["backups"]]
    printed = capsys.readouterr().out
    assert "lost without: {m" in printed and "x = 1 backs up m = 3" in printed


def test_the_estimator_and_the_direction_can_be_named(command, tmp_path):
    options = "--outcome y --row 0 --rule api --estimator flips --direction down --n-draws 20"
    assert command(chain().sample(50, seed=0), chain().graph, options) == 0
    record = json.loads((tmp_path / "o" / "explanation.json").read_text())
    assert (record["estimator"], record["rows"][0]["direction"]) == ("flips", -1)


def test_a_contradicted_graph_is_said_first(command, tmp_path, capsys, monkeypatch):
    frame, drawn = chain().sample(300, seed=0), []
    frame["y"] += 4 * frame["a"]
    monkeypatch.setattr(
        _report, "new_figure", lambda *size: drawn.append(new_figure(*size)) or drawn[0]
    )
    assert command(frame, chain().graph, "--outcome y --row 0 --n-draws 100") == 0
    printed = capsys.readouterr().out
    assert printed.index("contradicts") < printed.index("Adding 'a' → 'y'") < printed.index("Row 0")
    assert "contradicts the graph" in drawn[0].get_suptitle()
    record = json.loads((tmp_path / "o" / "explanation.json").read_text())
    assert list(record)[2] == "graph_check" and record["graph_check"]["added_arrow"] == ["a", "y"]
    assert all(feature["amended_value"] for feature in record["rows"][0]["features"])


def test_cells_that_begin_like_a_formula_stay_text_in_the_spreadsheet(command, tmp_path):
    kinds = ["=1+1", "+x", "-x", "@x", "é; plain"]
    frame = pd.DataFrame({"=kind": kinds * 6, "n": range(-30, 0), "y": [1, 5, 2] * 10})
    assert (
        command(frame, CausalGraph([("=kind", "y"), ("n", "y")]), "--outcome y --n-draws 20") == 0
    )
    with (tmp_path / "o" / "values.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["row", "feature", "feature_value", "value", "margin"]
    assert [row[:3] for row in rows[:2]] == [[0, "'=kind", "'=1+1"], [0, "n", -30]]
    assert [row[2] for row in rows[2:10:2]] == ["'+x", "'-x", "'@x", "é; plain"]
    saved = Explanation.load(tmp_path / "o" / "explanation.safetensors")
    assert [row[3] for row in rows] == approx(saved.values.flatten().tolist())


def test_rows_that_lack_only_another_variable_are_explained(command, tmp_path):
    frame = chain().sample(40, seed=0).assign(side=[None, 1.5, 2, 4] * 10)
    graph = CausalGraph([*chain().graph.edges, ("y", "side")])
    assert command(frame, graph, "--outcome y --drop-missing --n-draws 20") == 0
    assert len(Explanation.load(tmp_path / "o" / "explanation.safetensors")) == 40


def test_the_announced_walks_leave_room_for_evidence(command, tmp_path, capsys):
    frame = pd.DataFrame(torch.randn(100, 9).numpy(), columns=list("abcdefghy"))
    graph = CausalGraph([(cause, "y") for cause in "abcdefgh"])
    options = "--outcome y --row 0 --n-draws 20 --max-evaluations 100 --evidence"
    assert command(frame, graph, options) == 0
    walks = json.loads((tmp_path / "o" / "explanation.json").read_text())["n_samples"]
    assert walks == 8 and f"({walks} walks)" in capsys.readouterr().out
