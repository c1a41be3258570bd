"""The readers of --labels and --weights."""

import argparse
import copy
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from captum_api.cli.image._labels import read_labels
from captum_api.cli.image._models import load_classifier
from captum_api.cli.image._weights import load_weights

NAMES = ["tabby, tabby cat", "café", "3 bears"]


@pytest.mark.parametrize(
    "text",
    [
        "tabby, tabby cat\ncafé\n3 bears",
        "\ufefftabby, tabby cat \r\n\r\n café\r\n3\xa0bears\r\n\r\n",
        'label\n"tabby, tabby cat",\n"café",\n"3 bears",\n,\n',
        '"tabby, tabby cat", café, 3 bears',
        "0\ttabby, tabby cat\n1\tcafé\n2\t3 bears\n",
        "0: tabby, tabby cat\n2: 3 bears\n1: café\n",
        "0|tabby, tabby cat\n1|café\n2|3 bears\n",
        'Our classes,\n\nid,name\n0.0,"tabby, tabby cat"\n1.0,café\n2.0,3 bears\n',
        'index,name,note\n0,"tabby, tabby cat",quiet\n1,café,\n2,3 bears,loud\n',
        ',wnid,class name\n0,n1,"tabby, tabby cat"\n1,n2,café\n2,n3,3 bears\n',
        'id,name\n2,3 bears\n0,"tabby, tabby cat"\n1,café\n',
        "name;index\ncafé;1\ntabby, tabby cat;0\n3 bears;2\n",
        '["tabby, tabby cat", "café", "3 bears"]',
        '{"id2label": {"1": "café", "0": "tabby, tabby cat", "2": "3 bears"}}',
        '{"café": 1, "tabby, tabby cat": 0, "3 bears": 2}',
        '{"0": ["n1", "tabby, tabby cat"], "1": ["n2", "café"], "2": ["n3", "3 bears"]}',
    ],
)
def test_labels_as_people_write_them(text, tmp_path):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "10", "2"],
        ["1 euro", "2 euro"],
        ["grade 0", "grade 1"],
        ["0 days", "7 days"],
        ["0 stars", "1 stars", "2 stars"],
        ["0:00", "1:00"],
        ["[background]", "cat", "dog"],
        ["[0-5)", "[5-10)"],
        ['12" record', '7" single'],
    ],
)
def test_lines_are_the_names_as_typed(names, tmp_path):
    (tmp_path / "labels").write_text("\n".join(names))
    assert read_labels(tmp_path / "labels") == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("cat\ndog".encode("utf-16"), "UTF-8"),
        ("café\ndog".encode("cp1252"), "UTF-8"),
        (b'{"1": "cat", "2": "dog"}', "index 0"),
        (b"0,cat\n2,dog", "index 1"),
        (b'["cat", "dog"', "line 1"),
        (b"0,cat\n0,dog", "index 0"),
        (b"0,cat,quiet\n1,dog,loud", "headed name"),
        (b"id,name\n0,tabby, tabby cat\n1,dog", "in quotes"),
        (b"id,name\n0,cat\n1,\n", "index 1"),
        (b"{0: 'cat',\n 1: 'dog'}", "line 1"),
    ],
)
def test_bad_labels_name_the_cause(content, cause, tmp_path):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_labels(tmp_path / "labels")


def network(n_classes=1000, width=4):
    layers = nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(width, n_classes)).eval()


def with_dropout(model):
    return nn.Sequential(*model[:-1], nn.Sequential(nn.Dropout(), model[-1]))


def training_checkpoint(model):
    return {
        "model": model.state_dict(),
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(4)}}},
        "args": argparse.Namespace(data=Path("data")),
        "best": np.float64(0.9),
    }


CHECKPOINTS = {
    "state_dict": lambda model: model.state_dict(),
    "DataParallel": lambda model: {"state_dict": nn.DataParallel(model).state_dict()},
    "compiled": lambda model: model.state_dict(prefix="_orig_mod."),
    "Lightning": lambda model: {
        "state_dict": {"loss.weight": torch.ones(3), **model.state_dict(prefix="net.")}
    },
    "training": training_checkpoint,
    "half": lambda model: copy.deepcopy(model).half().state_dict(),
    "dropout in the head": lambda model: with_dropout(model).state_dict(),
}


@pytest.mark.parametrize("name", [*CHECKPOINTS, "safetensors"])
def test_checkpoints_as_people_save_them(name, tmp_path):
    saved, loaded, path = network(3), network(), tmp_path / f"model.{name}"
    if name == "safetensors":
        save_file(saved.state_dict(), path)
    else:
        torch.save(CHECKPOINTS[name](saved), path)
    load_weights(loaded, path)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=1e-3, atol=1e-6)


def rewrite_pickle(path, old, new):
    """As another NumPy or another system would have named a class."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


@pytest.mark.parametrize(
    ("extra", "old", "new"),
    [
        (np.float64(0.9), np.float64().__reduce__()[0].__module__, "numpy.core.multiarray"),
        (Path("data"), type(Path()).__name__, "WindowsPath"),
        (np.arange(3, dtype=np.int16), "ndarray", "ndarray"),
    ],
)
def test_other_objects_beside_the_weights_are_ignored(extra, old, new, tmp_path):
    saved, loaded = network(3), network()
    torch.save({"extra": extra, "model": saved.state_dict()}, tmp_path / "a")
    rewrite_pickle(tmp_path / "a", old.encode(), new.encode())
    load_weights(loaded, tmp_path / "a")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


def test_no_code_in_a_checkpoint_runs(tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (str(tmp_path / "a"), str(tmp_path / "copied"))

    saved, loaded = network(3), network()
    torch.save({"hook": Copier(), "model": saved.state_dict()}, tmp_path / "a")
    load_weights(loaded, tmp_path / "a")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    assert not (tmp_path / "copied").exists()


@pytest.mark.parametrize("average", ["ema", "state_dict_ema", "modelEMA", "swa_model"])
def test_a_model_beside_its_moving_average_or_its_copy_is_taken(average, tmp_path):
    saved, loaded = network(3).state_dict(), network()
    torch.save({average: network(3).state_dict(), "model": saved, "best": saved}, tmp_path / "a")
    load_weights(loaded, tmp_path / "a")
    torch.testing.assert_close(loaded.state_dict(), saved)


@pytest.mark.parametrize("keys", [("teacher", "student"), ("init", "best_model"), ("cinema", "a")])
def test_of_two_models_the_user_chooses(keys, tmp_path):
    first, second = network(3), network(3)
    saved = first.state_dict(), with_dropout(second).state_dict(prefix="module.")
    torch.save(dict(zip(keys, saved, strict=True)), tmp_path / "a")
    for key in (None, "other"):
        with pytest.raises(ValueError, match=f"'{keys[0]}', '{keys[1]}.module'.*--weights-key"):
            load_weights(network(), tmp_path / "a", key)
    for key, expected in (keys[0], first), (keys[1], second), (f"{keys[1]}.module", second):
        load_weights(loaded := network(), tmp_path / "a", key)
        torch.testing.assert_close(loaded.state_dict(), expected.state_dict())


def test_a_training_checkpoint_in_torchs_first_format(tmp_path):
    saved, loaded = network(3), network()
    torch.save(training_checkpoint(saved), tmp_path / "a", _use_new_zipfile_serialization=False)
    torch.save({}, tmp_path / "empty", _use_new_zipfile_serialization=False)
    try:
        torch.load(tmp_path / "empty", weights_only=True)
    except pickle.UnpicklingError:  # From some version on, torch does not read that format safely.
        with pytest.raises(ValueError, match=r"format from before 1\.6"):
            load_weights(loaded, tmp_path / "a")
        torch.save(saved.state_dict(), tmp_path / "a")
    load_weights(loaded, tmp_path / "a")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (network(3), "pickled torch.nn"),
        (network(3, width=5).state_dict(), "of another shape"),
        (network(3)[:2].state_dict(), "2 missing, such as 3.weight"),
        (network(3).append(nn.Linear(3, 3)).state_dict(), "2 unexpected"),
        ([1, 2], "missing"),
    ],
)
def test_wrong_checkpoints_name_the_cause(content, cause, tmp_path):
    torch.save(content, tmp_path / "a")
    with pytest.raises(ValueError, match=cause):
        load_weights(network(), tmp_path / "a")


@pytest.mark.parametrize("name", ["resnet18", "squeezenet1_1", "mobilenet_v3_small"])
def test_torchvision_heads_are_sized_from_the_file(name, tmp_path):
    saved, images = models.get_model(name, num_classes=3).eval(), torch.randn(1, 3, 32, 32)
    torch.save(saved.state_dict(), tmp_path / "a")
    loaded = load_classifier(f"torchvision:{name}", tmp_path / "a", None).model
    assert torch.equal(loaded(images), saved(images))
