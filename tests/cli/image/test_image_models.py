"""Models whose inputs or outputs are not an ImageNet classifier's."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import models

from captum_api import Explanation
from captum_api.cli import main

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(channels=3, outputs=2):
    model = models.squeezenet1_1(num_classes=outputs).eval()
    model.features[0] = nn.Conv2d(channels, 64, 3, 2)
    nn.init.constant_(model.classifier[1].bias, 1)
    torch.save(model.state_dict(), "model.pt")
    return model


def run(options):
    model = "--model torchvision:squeezenet1_1 --weights model.pt --size 32 --grid 2"
    return main(f"image --out out {model} {options}".split())


def result():
    return Explanation.load("out/explanation.safetensors")


def test_weights_for_one_channel_get_a_grey_photograph(capsys):
    model = save_model(channels=1)
    Image.new("RGB", (40, 40), (200, 30, 90)).save("red.png")
    assert run("red.png --target 1") == 0
    grey = (0.299 * 200 + 0.587 * 30 + 0.114 * 90) / 255
    expected = model(torch.full((1, 1, 32, 32), (grey - 0.449) / 0.226))[0, 1]
    assert float(result().output) == pytest.approx(expected.item(), abs=2e-3)
    assert "turned grey" in capsys.readouterr().err


def test_weights_for_many_channels_take_arrays(tmp_path, capsys):
    model, bands = save_model(channels=11), torch.randn(11, 32, 40)
    (tmp_path / "in").mkdir()
    np.save("in/first.npy", bands.numpy())
    np.save("in/last.npy", bands.permute(1, 2, 0).double().numpy())
    np.save("in/wrong.npy", bands[:3].numpy())
    assert run("in --target 1") == 1
    index = json.loads((tmp_path / "out/index.json").read_bytes())
    assert list(index["failed"]) == ["wrong.npy"] and len(index["results"]) == 2
    for folder in index["results"].values():
        found = Explanation.load(f"out/{folder}/explanation.safetensors")
        torch.testing.assert_close(found.output, model(bands[None])[:, 1])
    assert run("") == 2
    assert "takes 11 channels" in capsys.readouterr().err


def test_a_scan_of_unknown_scale_or_many_pages_is_refused_and_its_array_is_taken(capsys):
    save_model(channels=1)
    levels = np.arange(32 * 32).reshape(32, 32)
    Image.fromarray(levels.astype(np.int32) % 256).save("wide.tif")
    Image.fromarray(levels.astype(np.uint16)).save("ten_bits.png")
    Image.new("L", (32, 32)).save(
        "stack.tif", save_all=True, append_images=[Image.new("L", (32, 32))]
    )
    for name, cause in ("wide.tif", "0 to 255"), ("ten_bits.png", "1023"), ("stack.tif", "2 pages"):
        assert run(name) == 2
        message = capsys.readouterr().err
        assert cause in message and ".npy" in message
    np.save("scan.npy", levels / 1023)
    assert run("scan.npy --maps api") == 0


def test_one_logit_takes_two_names(tmp_path):
    save_model(outputs=1)
    (tmp_path / "labels").write_text("healthy\nill\n")
    assert run("--labels labels") == 0
    ill = result()
    assert run("--labels labels --target healthy") == 0
    assert (ill.target_name, result().target_name) == ("ill", "healthy")
    assert ill.probability == pytest.approx(float(ill.output.sigmoid()))
    assert ill.probability + result().probability == pytest.approx(1)


def test_a_regression_has_no_probability(tmp_path, capsys):
    save_model()
    assert run("--outputs scores --compare --maps api") == 0
    assert result().probability is None and "probability" not in capsys.readouterr().out
    table = json.loads((tmp_path / "out/comparison.json").read_bytes())["methods"]
    assert "features_to_match" not in table["API"]


def test_a_flag_chooses_one_of_two_models():
    teacher, student = save_model(), save_model()
    torch.save({"teacher": teacher.state_dict(), "student": student.state_dict()}, "model.pt")
    np.save("a.npy", (inputs := torch.randn(3, 32, 32)).numpy())
    assert run("a.npy") == 2
    assert run("a.npy --weights-key student --target 1 --maps api") == 0
    torch.testing.assert_close(result().output, student(inputs[None])[:, 1])


def test_a_size_that_the_model_cannot_take_is_named(capsys):
    save_model()
    assert run("--size 4") == 2
    assert "Check --size" in capsys.readouterr().err
