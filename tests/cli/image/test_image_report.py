"""The report on a folder: its order, its true classes, its masks and its page."""

import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli.image import _explainer
from captum_api.cli.image._models import Classifier

NAMES = ["red", "green", "<b>blue</b> & $x$"]

pytestmark = pytest.mark.usefixtures("blank_pictures")


@pytest.fixture(autouse=True)
def colour_classifier(tmp_path, monkeypatch):
    """Each class's logit is the amount of its colour in the central square of a photograph."""
    monkeypatch.chdir(tmp_path)
    mix = nn.Conv2d(3, 3, 1, bias=False)
    mix.weight.data = 50 * torch.eye(3)[..., None, None]
    model = nn.Sequential(mix, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    steps = transforms.Resize(24), transforms.CenterCrop(24), transforms.ToTensor()
    classifier = Classifier(model, transforms.Compose(steps), NAMES)
    monkeypatch.setattr(_explainer, "load_classifier", lambda *_: classifier)


def draw(name, colour, *cells):
    """Fills cells of the 3 × 3 grid that the model sees. Its crop drops a column on each side."""
    picture = Image.new("RGB", (120, 72))
    for row, column in cells:
        picture.paste(colour, (24 * column + 24, 24 * row, 24 * column + 48, 24 * row + 24))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(name)


def run(options="", maps="api"):
    return main(f"image in --out out --grid 3 --maps {maps} {options}".split())


def report():
    rows = json.loads(Path("out/report.json").read_bytes())["photographs"]
    return {row["name"]: row for row in rows}


def explained(name):
    return Explanation.load(Path("out", report()[name]["folder"], "explanation.safetensors"))


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.text = ""
        self.feed(Path("out/report.html").read_text(encoding="utf-8"))

    def handle_data(self, data):
        self.text += data


def test_mistakes_come_first_and_are_explained_against_the_truth(capsys):
    draw("in/green/a.png", "lime", (0, 0))
    draw("in/red/b.png", "lime", (1, 1))
    draw("in/red/c.png", "lime", (1, 1), (2, 2))
    assert run() == 0
    assert list(report()) == ["green/a.png", "red/b.png", "red/c.png"]
    assert run("--truth subfolders") == 0
    printed = capsys.readouterr().out
    assert "2 explained, 1 already done" in printed and "Mistakes: 2 of 3" in printed
    assert list(report()) == ["red/c.png", "red/b.png", "green/a.png"]
    assert [explained(name).target_name for name in report()] == [
        *["green against red"] * 2,
        "green",
    ]
    row = report()["red/b.png"]
    assert (row["mistake"], row["true"]["name"], row["predicted"]["name"]) == (True, "red", "green")
    expected = torch.tensor([0, 50 / 9, 0]).softmax(0)[1]
    assert row["predicted"]["probability"] == pytest.approx(float(expected), abs=0.01)

    Path("truth.csv").write_text("b.png,green\nc.png,red\n")
    assert run("--truth truth.csv") == 0
    assert "no class for 1 of 3 photographs" in capsys.readouterr().err
    assert [row["mistake"] for row in report().values()] == [True, None, False]
    assert explained("red/b.png").target_name == "green"


def test_maps_are_ranked_by_their_share_outside_the_cropped_mask(capsys):
    cells = {"a": [(0, 0)], "b": [(0, 0), (0, 2), (2, 0), (2, 2)], "c": [(0, 0), (2, 2)]}
    for name in "abcd":
        draw(f"in/{name}.png", "red", *cells.get(name, [(1, 1)]))
        draw(f"in/masks/{name}.png", "white", (0, -1), (0, 0), (0, 1), (1, 0), (1, 1))
    Path("in/masks/d.png").write_text("damaged")
    assert run("--masks in/masks", "class,api") == 0
    assert "d.png is left out" in capsys.readouterr().err
    assert list(report()) == ["b.png", "c.png", "a.png", "d.png"]
    *rows, unmasked = report().values()
    for name in ("class", "api"):
        shares = [row["outside_mask"][name] for row in rows]
        assert shares == pytest.approx([3 / 4, 1 / 2, 0], abs=0.03)  # The class map is smoothed.
    assert rows[0]["area_outside_mask"] == pytest.approx(5 / 9) and not unmasked["outside_mask"]
    assert f"Class map{rows[0]['outside_mask']['class']:.0%} outside" in Page().text


def test_class_maps_of_two_methods_are_neither_ranked_nor_averaged_together(capsys):
    cells = {"a": [(0, 0), (2, 2)], "b": [(2, 2)], "c": [(0, 0)]}
    for name in cells:
        draw(f"in/{name}.png", "red", *cells[name])
        draw(f"masks/{name}.png", "white", (0, 0))
    assert run("--masks masks", "class") == 0
    assert list(report()) == ["b.png", "a.png", "c.png"]
    path = Path("out", report()["a.png"]["folder"], "class_map.safetensors")
    old = Explanation.load(path)
    replace(old, run=replace(old.run, estimator="Earlier")).save(path)
    assert run("--masks masks", "class") == 0
    assert list(report()) == ["a.png", "b.png", "c.png"]
    share = report()["a.png"]["outside_mask"]["class"]
    assert f"Class map (Earlier): {share:.0%} outside" in capsys.readouterr().out
    assert "rank apart" in Page().text


def test_a_map_of_what_pushes_the_output_down_is_ranked_by_that_credit():
    draw("in/a.png", "red", (0, 0), (0, 1), (0, 2), (2, 2))
    draw("masks/a.png", "white", (0, 0))
    assert run("--masks masks --target green --against red") == 0
    assert report()["a.png"]["outside_mask"]["api"] == pytest.approx(3 / 4, abs=0.03)
    assert "pushes the output down" in Page().text


def open_alone(page):
    Path("sent").mkdir()
    page.goto(Path("out/report.html").rename("sent/report.html").absolute().as_uri())


def test_the_page_stands_alone_and_users_text_stays_text(page):
    name = "<img src=x onerror=f()> &amp; 'é'.png"
    draw(f"in/{name}", (9, 0, 255), (0, 2))
    Path("in/<script>.png").write_text("damaged")
    assert run("--target red", "class") == 1
    open_alone(page)
    words = page.locator("body").text_content()
    assert all(text in words for text in (name, NAMES[2], "<script>.png", "Explained: red"))
    assert page.locator("[href], [src]:not([src^='data:']), [onerror]").count() == 0
    photograph = Image.open(io.BytesIO(page.locator(".tile").first.screenshot())).resize((24, 24))
    assert np.array(photograph)[3, 20, :3].tolist() == pytest.approx([9, 0, 255], abs=30)


def test_the_keyboard_follows_the_order_and_the_search_and_opens_a_photograph(page):
    def tabbed(count):
        page.focus("#order")
        for _ in range(count):
            page.keyboard.press("Tab")
            yield page.locator("summary:focus bdi").text_content()

    draw("in/green/é.png", "lime", (0, 0))
    draw("in/red/b.png", "lime", (1, 1))
    draw("in/red/c.png", "lime", (1, 1), (2, 2))
    assert run("--truth subfolders") == 0
    page.set_viewport_size({"width": 360, "height": 700})
    open_alone(page)
    assert list(tabbed(3)) == ["red/c.png", "red/b.png", "green/é.png"]
    page.select_option("#order", label="Name")
    assert list(tabbed(3)) == ["green/é.png", "red/b.png", "red/c.png"]
    page.select_option("#show", label="Mistakes (2)")
    assert list(tabbed(2)) == ["red/b.png", "red/c.png"]
    page.select_option("#show", index=0)
    page.fill("#query", "E.PNG green")
    assert list(tabbed(1)) == ["green/é.png"] and page.inner_text("output") == "1 of 3 shown"

    tile, figures = page.locator("summary:focus .tile").last, page.get_by_text("Top by API").first
    small = tile.bounding_box()["width"]
    page.keyboard.press("Enter")
    assert tile.bounding_box()["width"] > 1.9 * small and figures.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.press("Escape")
    assert not figures.is_visible()


def test_the_page_says_what_was_checked_and_what_was_not():
    draw("in/a.png", "red", (0, 0), (2, 2))
    draw("in/b.png", "red", (0, 2))
    assert run() == 0
    assert Page().text.count("Not checked") == 2 and "change with the class?" not in Page().text
    Path("out").rename("unchecked")
    assert run("--check --compare") == 0
    assert "Not checked" not in Page().text
    assert "Does it change with the class? Yes for 2 of 2." in Page().text
    assert "a random and a centred map? Yes for 2 of 2." in Page().text

    path = Path("out", report()["b.png"]["folder"], "checks.json")
    checks = json.loads(path.read_bytes())
    checks["maps"]["API"]["findings"]["class"]["status"] = "fail"
    path.write_text(json.dumps(checks))
    assert run("--check --compare") == 0
    assert "the class? No for 1 of 2; yes for 1 of 2." in Page().text
    assert [row["tests"]["api"]["class"] for row in report().values()] == ["pass", "fail"]


def test_a_job_in_which_all_failed_says_why():
    Path("in").mkdir()
    Path("in/a.png").write_text("damaged")
    assert run() == 1
    assert "1 failed" in Page().text and "a.png: " in Page().text


def test_a_result_that_lost_its_class_map_is_done_again(capsys):
    draw("in/a.png", "red", (0, 0))
    assert run(maps="class,api") == 0
    (path,) = Path("out").glob("*/class_map.safetensors")
    path.unlink()
    assert run(maps="class,api") == 0 and path.exists()
    assert run(maps="class") == 2
    assert "--maps was 'class,api' and is now 'class'" in capsys.readouterr().err


@pytest.mark.parametrize("names", [None, [f"LABEL_{index}" for index in range(12)]])
def test_numbered_folders_that_training_may_have_sorted_as_text_need_labels(
    names, monkeypatch, capsys
):
    order = sorted(map(str, range(12)))  # as ImageFolder gives them to the model
    mix = nn.Conv2d(3, 12, 1, bias=False)
    mix.weight.data = 9 * torch.eye(12)[:, [order.index("2"), order.index("10"), 0], None, None]
    model = nn.Sequential(mix, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    classifier = Classifier(model, transforms.ToTensor(), names)
    monkeypatch.setattr(_explainer, "load_classifier", lambda *_: classifier)
    draw("in/2/a.png", "red", (0, 0))
    draw("in/10/a.png", "lime", (0, 0))
    assert run("--truth subfolders --weights model.pt", "class") == 2
    assert "Pass --labels" in capsys.readouterr().err
    Path("labels").write_text("\n".join(order))
    Path("model.pt").touch()
    assert run("--truth subfolders --weights model.pt --labels labels", "class") == 0
    assert "Mistakes: 0 of 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in --truth subfolders", "for gren/a.png, the label 'gren' is not a class"),
        ("in/gren --truth subfolders", "no photograph is in a subfolder"),
        ("in --truth folders", "neither a file nor the word subfolders"),
        ("in --truth subfolders --target 0", "drop --target"),
        ("in/gren/a.png --masks in", "report on a folder"),
        ("in --masks in", "own folder"),
        ("in --masks absent", "not a folder"),
        ("in --masks out", "would be gren/a.png"),
        ("in --maps class,cam", "some of class,api,shapley"),
    ],
)
def test_a_mistake_is_found_before_any_work(arguments, cause, capsys):
    draw("in/gren/a.png", "lime", (0, 0))
    assert main(f"image --out out {arguments}".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(Path().glob("out/*"))
