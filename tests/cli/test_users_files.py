"""No command destroys what is the user's, or tells where the user's files lie."""

import json
import shutil
import stat
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from safetensors.torch import save_file

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli._folder import Folder
from captum_api.cli._inputs import namer

pytestmark = pytest.mark.usefixtures("samples", "blank_pictures")

MODEL = "--model image_model --grid 2"
IMAGE, IMAGES = f"image photographs/a.png {MODEL}", f"image photographs {MODEL} --maps api"
TEXT, TEXTS = (f"text {what} --model review_model" for what in ("good", "--file texts.txt"))
ANSWER = "answer good --sources notes --answer film --model language_model"
CAUSAL = "causal table.csv --graph edges.csv --outcome y --row 0 --mechanism linear --n-draws 20"


def run(command, out="out"):
    return main([*command.split(), "--out", str(out)])


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (CAUSAL, "model.safetensors"),
        (IMAGE, "explanation.png"),
        (IMAGE, "class_map.safetensors"),
        (f"{IMAGE} --compare", "comparison.json"),
        (TEXT, "explanation.json"),
        (ANSWER, "explanation.html"),
        (IMAGES, "report.html"),
        (TEXTS, "index.json"),
        (TEXTS, "job.json"),
        (TEXTS, "importance.png"),
        (TEXTS, ".partial/draft.txt"),
        (TEXTS, ".lock"),
    ],
)
def test_a_users_file_is_refused_before_the_work(command, name, capsys):
    mine = Path("out", name)
    mine.parent.mkdir(parents=True)
    mine.write_text('{"format_version": 1, "mine": true}')
    assert run(command) == 2
    printed = capsys.readouterr()
    assert name.partition("/")[0] in printed.err and "Fit" not in printed.out
    assert [path for path in Path("out").rglob("*") if path.is_file()] == [mine]
    assert json.loads(mine.read_bytes())["mine"]


def test_moving_the_file_away_is_a_remedy_and_other_files_stay():
    Path("out").mkdir()
    save_file({"weight": torch.ones(2)}, "out/model.safetensors")
    assert run(CAUSAL) == 2
    weights = Path("out/model.safetensors").rename("out/weights.safetensors").read_bytes()
    assert [run(CAUSAL), run(CAUSAL), run(TEXT)] == [0, 0, 0]
    assert contents("out").pop("weights.safetensors") == weights
    assert sorted(path.suffix for path in Path("out").iterdir()) == [
        *(".html", ".json"),
        *[".safetensors"] * 2,
    ]


def test_a_result_that_the_user_changed_or_saved_is_theirs():
    assert run(IMAGE) == 0
    Image.new("RGB", (5, 5), "red").save("out/explanation.png")
    before = contents("out")
    assert run(IMAGE) == 2 and contents("out") == before
    Path("own").mkdir()
    Explanation.load("out/explanation.safetensors").save("own/explanation.safetensors")
    assert run(IMAGE, "own") == 2


@pytest.mark.parametrize("target", ["../texts.txt", "nowhere", "../first/explanation.html"])
def test_a_link_is_never_replaced_or_written_through(target):
    assert run(TEXT, "first") == 0
    shutil.copytree("first", "out")
    link = Path("out/explanation.html")
    link.unlink()
    link.symlink_to(target)
    before = contents(".")
    assert run(TEXT) == 2 and link.is_symlink() and contents(".") == before


def test_an_input_is_never_replaced_even_if_a_command_wrote_it(capsys):
    assert run(IMAGE) == 0
    before = contents("out")
    Path("link.png").symlink_to("out/explanation.png")
    for photograph in ("out/explanation.png", "link.png"):
        assert run(f"image {photograph} {MODEL}") == 2
        assert "is an input" in capsys.readouterr().err
    assert contents("out") == before


def test_a_file_that_appears_during_the_work_is_kept():
    folder = Folder(Path("out"), ["explanation.json", "explanation.html"])
    Path("out/explanation.html").write_text("mine")
    with pytest.raises(ValueError, match="did not write"):
        folder.write("explanation.json", {}, {"explanation.html": "ours"})
    assert contents("out") == {"explanation.html": b"mine"}


def test_a_result_that_cannot_be_drawn_leaves_the_last_one_whole(monkeypatch):
    assert run(IMAGE) == 0
    before = contents("out")
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: 1 / 0)
    assert run(f"{IMAGE} --target cat") == 3 and contents("out") == before


def test_old_files_go_and_permissions_stay():
    assert run(f"{IMAGE} --maps class --check") == 0
    files = [Path("out", name) for name in contents("out")]
    for path in files:
        path.chmod(0o600)
    assert run(f"{IMAGE} --maps class --check --seed 1") == 0
    assert len(files) == 5 and {mode(path) for path in files} == {0o600}
    assert run(f"image photographs/b.png {MODEL} --maps api") == 0
    assert set(contents("out")) == {
        f"explanation.{kind}" for kind in ("json", "png", "safetensors")
    }


def test_saving_from_python_keeps_permissions_and_gives_equal_bytes():
    path = Path("causal/explanation.safetensors")
    path.chmod(0o600)
    explanation, saved = Explanation.load(path), set()
    for _ in range(5):
        explanation.save(path)
        saved.add(path.read_bytes())
    assert mode(path) == 0o600 and len(saved) == 1


def test_a_result_that_is_done_again_keeps_the_users_notes_and_permissions():
    assert run(TEXTS) == 0
    (folder,) = Path("out").glob("line_1-*")
    (folder / "notes.json").write_text("mine")
    (folder / "explanation.json").write_text("{}")
    (folder / "explanation.json").chmod(0o600)
    assert run(TEXTS) == 0
    assert json.loads((folder / "explanation.json").read_bytes())["texts"] == ["good film"]
    assert (folder / "notes.json").read_text() == "mine"
    assert mode(folder / "explanation.json") == 0o600


def test_a_job_keeps_a_picture_that_the_user_drew_on(capsys):
    assert run(IMAGES) == 0
    (picture,) = Path("out").glob("a_png-*/explanation.png")
    Image.new("RGB", (5, 5), "red").save(picture)
    drawn = picture.read_bytes()
    assert run(IMAGES) == 0
    picture.with_suffix(".safetensors").unlink()
    assert run(IMAGES, Path("out").absolute()) == 1 and picture.read_bytes() == drawn
    assert "changed since" in capsys.readouterr().err
    assert str(Path.cwd()) not in repr(contents("out"))
    picture.rename("notes.png")
    assert run(IMAGES) == 0


def test_results_among_the_inputs_are_not_read_as_inputs():
    assert [run(ANSWER, "notes"), run(ANSWER, "notes/out"), run(ANSWER, "notes")] == [0, 0, 0]
    sources = json.loads(Path("notes/explanation.json").read_bytes())["sources"]
    assert [source["name"] for source in sources] == ["notes/a.txt:1", "notes/a.txt:3"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (IMAGE, '"a.png"'),
        (IMAGES, '"broken.png is not'),
        (f"image photographs/a.png photographs/broken.png {MODEL} --maps api", '"a.png"'),
        (TEXTS, "line 1"),
        (ANSWER, '"a.txt:3"'),
        (CAUSAL, '"table.csv"'),
    ],
)
def test_results_hold_no_absolute_path(command, name, tmp_path):
    Path("photographs/broken.png").write_text("no image")
    home = shutil.copytree(".", tmp_path / "secret")
    first, *words = command.split()
    words = [str(home / word) if Path(word).exists() else word for word in words]
    assert main([first, *words, "--out", str(home / "out")]) in (0, 1)
    written = repr(contents(home / "out"))
    assert name in written and "secret" not in written


def test_a_job_keeps_its_results_when_the_common_folder_changes(capsys):
    shutil.copytree("photographs", "more")
    files = [Path(name).absolute() for name in ("photographs/a.png", "photographs/b.png")]
    for photographs in (files, [*files, Path("more/a.png").absolute()]):
        assert main(["image", *map(str, photographs), *IMAGES.split()[2:], "--out", "out"]) == 0
    assert "1 explained, 2 already done" in capsys.readouterr().out
    results = json.loads(Path("out/index.json").read_bytes())["results"]
    assert list(results) == ["photographs/a.png", "photographs/b.png", "more/a.png"]


def test_a_common_folder_above_the_home_does_not_name_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "secret")
    paths = [tmp_path / "secret/a.txt", tmp_path / "data/b.txt"]
    assert list(map(namer(paths), paths)) == ["~/a.txt", "data/b.txt"]
