"""--maps and --evidence, on a model that reads the brightest red patch."""

import json
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli.image import _explainer
from captum_api.cli.image._models import Classifier
from captum_api.vision import class_map, explain_image
from captum_api.visualization import plot_image

BRIGHTEST = nn.Sequential(
    nn.PReLU(), nn.AdaptiveAvgPool2d(8), nn.AdaptiveMaxPool2d(1), nn.Flatten()
).eval()


def use(model, monkeypatch):
    classifier = Classifier(model, ToTensor(), ["red", "green", "blue"])
    monkeypatch.setattr(_explainer, "load_classifier", lambda *_: classifier)


@pytest.fixture(autouse=True)
def titles(tmp_path, monkeypatch):
    """Those of the panels that the command draws."""
    monkeypatch.chdir(tmp_path)
    photograph, found = Image.new("RGB", (32, 32)), []
    photograph.paste("red", (0, 0, 4, 4))
    photograph.paste("red", (28, 28, 32, 32))
    photograph.save("a.png")
    use(BRIGHTEST, monkeypatch)

    def plot_titles(maps):
        found[:] = [panel.get_title() for panel in plot_image(maps).axes[1:]]
        return Figure((1, 1))

    monkeypatch.setattr(_explainer, "plot_image", plot_titles)
    return found


def run(options=""):
    return main(f"image a.png --out out --grid 2 {options}".split())


def load(name="explanation"):
    return Explanation.load(f"out/{name}.safetensors")


def record():
    return json.loads(Path("out/explanation.json").read_bytes())


@pytest.mark.parametrize(
    ("flag", "panels", "rule"),
    [
        ("", ["Class map", "API", "Shapley"], "api"),
        ("--maps shapley,class,API", ["Shapley", "Class map", "API"], "api"),
        ("--maps api", ["API"], "api"),
        ("--maps class,shapley", ["Class map", "Shapley"], "shapley"),
        ("--maps class", ["Class map"], "class"),
    ],
)
def test_any_maps_in_any_order(flag, panels, rule, titles):
    assert run(flag) == 0
    assert titles == panels and load().rule == record()["rule"] == rule
    by_class = class_map(BRIGHTEST, "a.png", ToTensor(), grid=2, seed=0).values[0].tolist()
    expected = {"api": [1, 0, 0, 1], "shapley": [0.5, 0, 0, 0.5], "class": by_class}
    assert [row["value"] for row in record()["features"]] == pytest.approx(expected[rule])
    if "Class map" in panels:
        assert load("class_map").values[0].tolist() == pytest.approx(by_class)
        assert [row["class_map"] for row in record()["features"]] == pytest.approx(by_class)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--maps shapley --shapley-samples 6", {"rule": "shapley", "n_samples": 6}),
        ("--maps api", {"shapley_samples": 0}),
        ("--maps api,shapley", {}),
    ],
)
def test_the_library_chooses_the_estimator_and_no_other_map_is_paid_for(flags, options):
    assert run(f"--grid 6 --precision float32 {flags}") == 0
    expected = explain_image(BRIGHTEST, "a.png", ToTensor(), grid=6, seed=0, **options)
    assert (load().estimator, load().n_evaluations) == (expected.estimator, expected.n_evaluations)
    torch.testing.assert_close((load().values, load().shapley), (expected.values, expected.shapley))


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("", "flips"),
        ("--estimator gradient", "gradient"),
        ("--stride 1", "gradient"),
        ("--estimator steady_gradient", "steady_gradient"),
    ],
)
def test_slopes_are_taken_only_when_asked_for(flags, estimator):
    assert run(f"--grid 8 --maps api --precision float32 {flags}") == 0
    assert record()["estimator"] == estimator


@pytest.mark.parametrize(("flag", "side", "value"), [("", -1, -1), ("--direction up", 1, -0.5)])
def test_the_side_is_that_to_which_the_output_moved(flag, side, value, capsys):
    assert run(f"--maps api --target green --against red {flag}") == 0
    assert record()["direction"] == side
    assert [row["value"] for row in record()["features"]] == [value, 0, 0, value]
    printed = capsys.readouterr().out
    assert ("pushes the output down" in printed) == (side < 0)
    assert ("Top by API: row 0, column 0 (-1.00)" in printed) == (side < 0)


def test_a_map_from_one_walk_is_labelled(titles, capsys):
    assert run("--grid 6 --maps class,api --n-samples 1") == 0
    assert titles == ["Class map", "API (noise unknown)"]
    assert record()["maps"]["api"] == {"noise": "noise unknown"}
    assert "API: noise unknown; raise --n-samples" in capsys.readouterr().out


def test_a_model_without_layers_loses_only_a_class_map_that_nobody_named(
    titles, monkeypatch, capsys
):
    use(BRIGHTEST[2:].eval(), monkeypatch)
    assert run() == 0
    assert titles == ["API", "Shapley"] and "class map is left out" in capsys.readouterr().err
    assert run("--maps class,api") == 2


@pytest.mark.parametrize("maps", ["class", "api", "api,class"])
def test_evidence_is_printed_saved_and_drawn(maps, titles, capsys):
    assert run(f"--maps {maps} --evidence") == 0
    (evidence,) = load().evidence
    assert (sorted(evidence.sufficient), evidence.necessary) == ([(0,), (3,)], [(0, 3)])
    assert record()["evidence"]["necessary"][0]["names"] == ["row 0, column 0", "row 1, column 1"]
    assert "lost without: {row 0, column 0 + row 1, column 1}" in capsys.readouterr().out
    assert titles[-2:] == ["Enough for 80%: 1 of 4", "Lost without: 2 of 4"]


@pytest.mark.parametrize("maps", ["class", "shapley", "class,api"])
def test_backups_are_printed_saved_and_drawn(maps, capsys, blank_pictures):
    assert run(f"--maps {maps} --backups") == 0
    assert record()["backup_groups"] == [[0, 3]]
    assert {"feature": 0, "cover": [3], "loss": 1, "cost": 0} in record()["backups"]
    assert [row["leave_one_out"] for row in record()["features"]] == [0] * 4
    assert "row 0, column 0 backs up row 1, column 1" in capsys.readouterr().out
    assert "backups.png" in record()["files"]


@pytest.mark.parametrize("flags", ["", "--estimator flips --n-samples 2 --shapley-samples 4"])
def test_the_studies_take_the_api_map_that_was_drawn(flags, monkeypatch):
    seen = []

    def check(studies, out):
        api, prepared = studies.methods["api"], studies.prepared
        method = api.source(prepared.forward)
        seen.append(method.explain(**prepared.arguments, **api.options, seed=0))
        return ""

    monkeypatch.setattr(_explainer.Studies, "check", check)
    assert run(f"--grid 8 --maps api,shapley --check {flags}") == 0
    assert (seen[0].estimator, seen[0].note) == ("flips", load().note)
    torch.testing.assert_close(seen[0].values, load().values)


def test_check_tests_only_the_maps_that_were_drawn():
    assert run("--maps class --check") == 0
    assert list(json.loads(Path("out/checks.json").read_bytes())["maps"]) == ["Class map"]


def test_a_job_makes_class_maps_in_batches_and_names_what_it_cannot_read(monkeypatch, capsys):
    model = nn.Sequential(nn.Conv2d(3, 3, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    rows = []
    model.register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    use(model, monkeypatch)
    Path("in").mkdir()
    for turn in range(3):
        Image.open("a.png").rotate(40 * turn, fillcolor="blue").save(f"in/{turn}.png")
    Path("in/1b.png").write_text("no picture")
    assert main("image in --out out --grid 2 --maps class".split()) == 1
    assert max(rows) == 3 and "1b.png" in capsys.readouterr().err
    results = json.loads(Path("out/index.json").read_bytes())["results"]
    assert len(results) == 3
    for name, folder in results.items():
        alone = class_map(model, f"in/{name}", ToTensor(), grid=2)
        torch.testing.assert_close(
            load(f"{folder}/class_map").values, alone.values, atol=1e-3, rtol=0
        )
        written = json.loads(Path("out", folder, "explanation.json").read_bytes())
        assert written["maps"]["class"] == {"noise": None, "method": "secant"}
