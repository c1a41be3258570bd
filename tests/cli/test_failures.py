"""What goes wrong around a job: its inputs, its results, its model and its ranks."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from captum_api import Explanation
from captum_api.cli import main

pytestmark = pytest.mark.usefixtures("samples", "blank_pictures")

IMAGE = "image photographs --model image_model --grid 2 --target dog --maps class,api"
TEXT = "text --file texts.txt --model review_model --against Negative --target 2 --top 0.5"
ANSWER = "answer --file questions.jsonl --sources notes --model language_model"


def run(command, out="out"):
    return main([*command.split(), "--out", out])


def index():
    return json.loads(Path("out/index.json").read_bytes())


def test_a_jpeg_with_odd_tags_ends_no_job():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "72 dpi"
    # The maker's text becomes the horizontal resolution.
    tags = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    Image.new("RGB", (20, 16)).save("photographs/0.jpg", exif=tags)
    assert run(IMAGE) in (0, 1)
    assert {*index()["results"], *index()["failed"]} == {"0.jpg", "a.png", "b.png"}
    assert {"a.png", "b.png"} <= set(index()["results"])


def test_a_token_that_the_model_lacks_ends_no_job():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("review_model")
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained("review_model")
    Path("texts.txt").write_text("good zebra\ngood film\n")
    assert run(TEXT) == 1
    assert (list(index()["failed"]), list(index()["results"])) == (["line 1"], ["line 2"])


def test_linked_folders_are_followed_once_and_broken_links_reported():
    Path("elsewhere").mkdir()
    Path("photographs/own").mkdir()
    Path("photographs/a.png").rename("elsewhere/a.png")
    Path("photographs/b.png").rename("photographs/own/b.png")
    links = {"linked": "../elsewhere", "twice": "../elsewhere", "alias": "own", "gone": "nowhere"}
    for name, target in {**links, "own/back": ".."}.items():
        Path("photographs", name).symlink_to(target)
    assert run(IMAGE) == 1
    assert list(index()["results"]) == ["linked/a.png", "own/b.png"]
    assert list(index()["failed"]) == ["gone"]


def test_an_unreadable_subfolder_is_reported(monkeypatch):
    Path("photographs/locked").mkdir()

    def denying(list_folder):
        def listing(path="."):
            if str(path).endswith("locked"):  # Permissions would not stop the superuser.
                raise PermissionError(13, "Permission denied", os.fspath(path))
            return list_folder(path)

        return listing

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, denying(getattr(os, name)))
    assert run(IMAGE) == 1
    assert "Permission denied" in index()["failed"]["locked"] and len(index()["results"]) == 2


@pytest.mark.parametrize(("command", "picture"), [(IMAGE, "png"), (TEXT, "html")])
def test_a_damaged_result_is_done_again(command, picture, capsys):
    assert run(command) == 0
    first, second = (Path("out", folder) for folder in index()["results"].values())
    whole = {path: path.read_bytes() for path in (*first.iterdir(), *second.iterdir())}
    drawn, record = first / f"explanation.{picture}", second / "explanation.json"
    for damage in (
        lambda: (drawn.unlink(), os.truncate(second / "explanation.safetensors", 100)),
        lambda: (os.truncate(drawn, len(whole[drawn]) - 20), record.write_text("{}")),
    ):
        damage()
        capsys.readouterr()
        assert run(command) == 0
        assert "2 explained, 0 already done" in capsys.readouterr().out
        assert all(path.read_bytes() == content for path, content in whole.items())


def test_every_file_of_a_folder_is_read_or_named(capsys):
    Image.open("photographs/a.png").save("photographs/c.tga")
    np.save("photographs/d.npy", np.zeros((3, 16, 16), np.float32))
    for name in ("e.heic", "f.xyz", "notes.txt"):
        Path("photographs", name).write_text("no image")
    assert run(IMAGE) == 1
    assert list(index()["results"]) == ["a.png", "b.png", "c.tga", "d.npy"]
    assert list(index()["failed"]) == ["e.heic"]
    assert re.search("2 file.* left out: 'f.xyz', 'notes.txt'", capsys.readouterr().err)


def test_a_killed_job_resumes(forked, monkeypatch, capsys):
    out = Path("photographs/maps")
    with monkeypatch.context() as patch:
        second = iter([lambda: None, lambda: os.kill(os.getpid(), signal.SIGKILL)])
        patch.setattr("captum_api.cli.image._explainer.headline", lambda _: next(second)())
        assert forked([*IMAGE.split(), "--out", out])[0] == [-signal.SIGKILL]
    finished = {path: path.stat().st_mtime_ns for path in out.glob("[!.]*/*")}
    assert finished and (out / ".partial").exists() and not (out / "index.json").exists()
    assert run(IMAGE, str(out)) == 0
    assert "1 explained, 1 already done" in capsys.readouterr().out
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert not (out / ".partial").exists()


@pytest.mark.parametrize("command", [TEXT, ANSWER])
def test_two_ranks_give_what_one_gives(command, forked):
    assert run(command) == 0
    statuses, printed = forked(*[[*command.split(), "--out", "ranks"]] * 2)
    assert statuses == [0, 0]
    assert [re.findall(r"(?m)^(line \d):", text) for text in printed] == [
        [name] for name in index()["results"]
    ]
    for folder in index()["results"].values():
        one, two = (Path(out, folder, "explanation.safetensors") for out in ("out", "ranks"))
        torch.testing.assert_close(Explanation.load(one).values, Explanation.load(two).values)


@pytest.mark.parametrize(("command", "folder"), [(IMAGE, "image_model"), (TEXT, "review_model")])
def test_a_hub_model_may_not_change_during_a_job(command, folder, monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", os.path.abspath("cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    # transformers 4 keeps a copy of that path.
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", "cache", raising=False)
    repository, command = Path("cache/models--owner--name"), command.replace(folder, "owner/name")

    def publish(commit, scale):
        weights = shutil.copytree(folder, repository / "snapshots" / commit) / "model.safetensors"
        save_file({key: scale * value for key, value in load_file(weights).items()}, weights)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    publish("a" * 40, 1)
    assert run(command) == 0
    publish("b" * 40, 2)
    assert run(command) == 2
    assert f"commit was '{'a' * 40}' and is now '{'b' * 40}'" in capsys.readouterr().err


def test_default_flags_resume_a_job(capsys):
    assert run(IMAGE) == 0
    assert run(f"{IMAGE} --outputs auto --estimator auto --direction auto") == 0
    assert "0 explained, 2 already done" in capsys.readouterr().out


@pytest.mark.parametrize("command", [IMAGE, TEXT])
def test_out_in_a_loop_of_links(command, capsys):
    Path("loop").symlink_to("loop")
    assert run(command, "loop") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--out loop" in line and "symbolic links" in line


@pytest.mark.parametrize("fault", [lambda: len(1), lambda: int("x"), lambda: {}["key"]])
def test_an_unforeseen_error_is_not_the_users_mistake(fault, monkeypatch, capsys):
    monkeypatch.setattr("captum_api.Explanation.to_frame", lambda self: fault())
    assert run("text good --model review_model") == 3
    assert "Traceback" in capsys.readouterr().err
    assert run(TEXT) == 1 and len(index()["failed"]) == 2


def test_each_rank_takes_its_own_gpu(monkeypatch):
    from captum_api.cli._models import pick_device

    chosen = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch, "zeros", lambda *_, device: torch.ones(1))
    assert [pick_device("cuda")] == chosen == [torch.device("cuda:3")]


def test_a_rank_that_fails_early_tells_the_others(forked):
    commands = TEXT, TEXT.replace("texts.txt", "absent.txt")
    statuses, printed = forked(*([*command.split(), "--out", "out"] for command in commands))
    assert statuses == [2, 2]
    assert "rank 1: " in printed[0] and all("absent.txt" in text for text in printed)
