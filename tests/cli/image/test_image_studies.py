import json

import pytest
import torch
from torchvision import models

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli.image import _studies
from captum_api.comparison import METHODS, compare

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "model.pt"
    torch.save(models.squeezenet1_1(num_classes=3).state_dict(), path)
    return path


def run(weights, out, options):
    model = ["--model", "torchvision:squeezenet1_1", "--weights", str(weights), "--size", "32"]
    return main(["image", "--out", str(out), *model, "--precision", "float32", *options.split()])


@pytest.mark.parametrize(
    "options",
    [
        "--grid 2",
        "--grid 4 --n-samples 2 --stride 5 --shapley-samples 1 --target 0 --against 1",
        "--grid 4 --n-samples 2 --stride 2 --shapley-samples 1 --estimator steady_gradient",
    ],
)
def test_compare_studies_the_maps_that_the_command_drew(
    weights, tmp_path, capsys, monkeypatch, options
):
    seen = []
    monkeypatch.setattr(
        _studies, "compare", lambda *a, **k: seen.append(compare(*a, **k)) or seen[0]
    )
    assert run(weights, tmp_path, f"--compare {options}") == 0
    explanation = Explanation.load(tmp_path / "explanation.safetensors")
    torch.testing.assert_close(seen[0].scores["API"].float(), explanation.values)
    torch.testing.assert_close(seen[0].scores["Shapley"].float(), explanation.shapley)
    by_class = Explanation.load(tmp_path / "class_map.safetensors")
    torch.testing.assert_close(seen[0].scores["Class map"].float(), by_class.values)
    rows = json.loads((tmp_path / "comparison.json").read_text())["methods"]
    assert list(rows) == ["Class map", *METHODS, "Random", "Centre"]
    assert rows["API"]["insertion"] == pytest.approx(seen[0].table.insertion["API"], abs=1e-8)
    assert "KernelShap" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("c*.png")} == {
        "comparison_maps",
        "comparison_curves",
    }


def test_check_prints_and_saves_a_verdict_on_each_map(weights, tmp_path, capsys):
    assert run(weights, tmp_path, "--check --grid 4 --n-samples 2 --stride 8") == 0
    printed = " ".join(capsys.readouterr().out.split())
    maps = json.loads((tmp_path / "checks.json").read_text())["maps"]
    assert list(maps["API"]["findings"]) == ["seed", "class", "weights", "gradient"]
    assert list(maps["Shapley"]["findings"]) == ["seed", "class", "weights"]
    assert list(maps["Class map"]["findings"]) == ["seed", "class", "weights"]
    assert all(record["verdict"] in printed for record in maps.values())


def test_check_says_when_a_grid_is_too_coarse(weights, tmp_path, capsys):
    assert run(weights, tmp_path, "--check --grid 1") == 2
    assert "too few" in capsys.readouterr().err
