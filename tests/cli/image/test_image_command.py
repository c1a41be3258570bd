import json
import multiprocessing
import os
import socket
import sys

import numpy as np
import pytest
import torch
import torch.distributed.run
import transformers
from PIL import Image
from skimage.data import chelsea
from torchvision import models

from captum_api import Explanation
from captum_api.cli import main
from captum_api.vision import explain_image

pytestmark = pytest.mark.usefixtures("blank_pictures")

CAT = Image.fromarray(chelsea()).resize((60, 40))


@pytest.fixture(scope="module")
def folder_model(tmp_path_factory):
    """A tiny classifier, saved by transformers."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("model")
    config = transformers.ResNetConfig(
        depths=[1], hidden_sizes=[16], embedding_size=8, id2label={0: "cat", 1: "dog", 2: "$x$"}
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def checkpoint_model(tmp_path_factory):
    """The arguments for a small fine-tuned torchvision model."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "model.pt"
    torch.save(models.squeezenet1_1(num_classes=2).state_dict(), path)
    return ["--model", "torchvision:squeezenet1_1", "--weights", path, "--size", 32, "--grid", 2]


def image(*arguments):
    return main(["image", *map(str, arguments)])


def load(folder):
    return Explanation.load(folder / "explanation.safetensors")


def read_json(path):
    return json.loads(path.read_text())


def test_the_command_writes_what_the_library_computes(
    folder_model, tmp_path, capsys, real_pictures
):
    CAT.save(tmp_path / "cat.png")
    options = "--target dog --against 2 --grid 5 --n-samples 3 --seed 4 --baseline blur --stride 3"
    arguments = ["--model", folder_model, "--precision", "float32", *options.split()]
    capsys.readouterr()
    assert image(tmp_path / "cat.png", "--out", tmp_path / "out", *arguments) == 0
    printed = capsys.readouterr()
    assert "dog against $x$ (class 1" in printed.out and printed.err == ""
    expected = explain_image(
        transformers.AutoModelForImageClassification.from_pretrained(folder_model),
        CAT,
        transformers.AutoImageProcessor.from_pretrained(folder_model),
        **{"target": 1, "against": 2, "grid": 5, "n_samples": 3, "seed": 4, "stride": 3},
        baselines="blur",
    )
    saved = load(tmp_path / "out")
    torch.testing.assert_close(saved.values, expected.values, rtol=1e-3, atol=1e-4)
    features = read_json(tmp_path / "out/explanation.json")["features"]
    assert [feature["shapley"] for feature in features] == saved.shapley[0].tolist()
    assert Image.open(tmp_path / "out/explanation.png").width > 600


@pytest.mark.network
def test_a_pretrained_model_finds_the_cat(tmp_path):
    arguments = "--model timm/resnet18.a1_in1k --size 128 --grid 2".split()
    assert image("--out", tmp_path, *arguments) == 0
    assert "cat" in load(tmp_path).target_name


def test_a_checkpoint_with_labels(checkpoint_model, tmp_path):
    (tmp_path / "labels").write_text("ant\nbee\n")
    arguments = [*checkpoint_model, "--labels", tmp_path / "labels", "--target", "BEE"]
    assert image("--out", tmp_path, *arguments) == 0
    assert (load(tmp_path).target, load(tmp_path).target_name) == (1, "bee")


def test_superpixels_tolerance_and_bfloat16(folder_model, tmp_path):
    options = "--superpixels 30 --tolerance 0.9 --n-samples 64 --precision bfloat16".split()
    options += ["--estimator", "gradient"]
    assert image("--out", tmp_path, "--model", folder_model, *options) == 0
    explanation = load(tmp_path)
    assert explanation.n_samples < 64 and explanation.feature_names[0] == "superpixel 0"


def test_one_walk_gives_valid_json(folder_model, tmp_path):
    options = "--grid 5 --n-samples 1 --estimator difference".split()
    assert image("--out", tmp_path, "--model", folder_model, *options) == 0
    assert read_json(tmp_path / "explanation.json")["features"][0]["std_error"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("text.jpg", "not an image"),
        ("absent.jpg", "does not exist"),
        ("empty", "holds no photographs"),
        (".", "own folder"),
        ("--grid 0", "at least 1"),
        ("--grid 3 --superpixels", "not allowed with"),
        ("--tolerance nan", "above 0"),
        ("--device tpu", "--device tpu"),
        ("--out text.jpg", "--out text.jpg"),
        ("--target dgo", "'dgo' is not a class"),
        ("--target 3", "0 to 2"),
        ("--target cat --against 0", "both 'cat'"),
        ("--labels text.jpg", "1 name(s)"),
        ("--model empty", "config.json"),
        ("--model resnet50", "torchvision:NAME"),
        ("--model text.jpg", "pass it as --weights"),
        ("--model torchvision:resnet51", "resnet50"),
        ("--model timm:resnet19", "did you mean"),
        ("--weights text.jpg", "needs its architecture"),
        ("--model torchvision:squeezenet1_1 --weights text.jpg", "weights only"),
    ],
)
def test_a_mistake_is_one_line(arguments, cause, folder_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.jpg").write_text("no image")
    (tmp_path / "empty").mkdir()
    capsys.readouterr()
    assert image("--out", ".", "--model", folder_model, *arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("captum-api: error: ") and cause in line


def test_a_model_without_a_head_is_refused(folder_model, tmp_path, capsys):
    transformers.AutoModel.from_pretrained(folder_model).save_pretrained(tmp_path)
    assert image("--out", tmp_path / "out", "--model", tmp_path) == 2
    assert "not a trained classifier" in capsys.readouterr().err


NAMES = ["a/cat.png", "b/cat.png", "cat.bmp", "cat.png"]


@pytest.fixture
def photographs(tmp_path):
    """Four plain photographs of one name, whose grey levels tell them apart."""
    for level, name in enumerate(NAMES):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (40, 40), 50 * level).save(tmp_path / "in" / name)
    (tmp_path / "in/notes.txt").write_text("not a photograph")
    (tmp_path / "in/._cat.png").write_text("hidden")
    return tmp_path / "in"


def assert_complete(out):
    results = read_json(out / "index.json")["results"]
    assert list(results) == NAMES
    assert [np.median(load(out / results[name]).image) for name in NAMES] == [0, 50, 100, 150]
    assert {path.name for path in out.iterdir() if path.is_dir()} == set(results.values())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_torchrun_shares_a_folder_and_outlives_a_bad_file(photographs, checkpoint_model, tmp_path):
    (photographs / "a/broken.jpg").write_text("no image")
    (script := tmp_path / "logged.py").write_text(
        "import os, runpy, sys\n"
        "sys.stdout = sys.stderr = open(f'{__file__}.{os.environ[\"RANK\"]}.log', 'w')\n"
        "runpy.run_module('captum_api.cli', run_name='__main__')\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    # Forked ranks need not import torch again.
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --start-method fork"
    arguments = ["--run-path", script, "image", photographs, "--out", tmp_path / "out"]
    arguments += [*checkpoint_model, "--device", "cpu"]

    def torchrun():
        torch.set_num_threads(1)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.run.main([*launch.split(), *map(str, arguments)])

    process = multiprocessing.get_context("fork").Process(target=torchrun)
    process.start()
    process.join(240)
    process.kill()
    logs = [path.read_text() for path in tmp_path.glob("*.log")]
    assert process.exitcode == 1 and "failed: a/broken.jpg" in "".join(logs)
    assert_complete(tmp_path / "out")
    assert list(read_json(tmp_path / "out/index.json")["failed"]) == ["a/broken.jpg"]
    assert [log.count("probability") for log in logs] == [2, 2]
