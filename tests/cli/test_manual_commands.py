"""The commands that the manual shows, and those that the manual of 0.1.0 showed."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision import models

from captum_api.cli import _build_parser, main

ROOT = Path(__file__).parents[2]
SHOWN = [
    line
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for line in re.findall(r"(?m)^captum-api (.*)", page.read_text("utf-8").replace("\\\n", ""))
]
# With tiny models in place of the Hub's.
RELEASED = [
    "image photo.jpg --out result --maps class,api",
    'image photo.jpg --out result --maps class --target tabby --against "tiger cat"',
    "image photographs --out maps --maps class --truth subfolders --masks masks",
    "image photo.jpg --out result --model torchvision:squeezenet1_1 --weights best.pt "
    "--labels classes.txt --size 32 --grid 2",
    'text "Great cast, wonderful music" --out out/one --evidence',
    "text --file reviews.txt --out out/many --target POSITIVE",
    'answer "When did it open?" --sources notes/ texts.txt --out out --max-new-tokens 3',
    "answer --file questions.jsonl --sources notes --out job",
]
MODELS = {"image": "image_model", "text": "review_model", "answer": "language_model"}


def test_the_manual_shows_only_flags_that_exist():
    parser = _build_parser()
    assert len({parser.parse_args(shlex.split(line, comments=True)).run for line in SHOWN}) == 4


@pytest.fixture
def users_files(samples):
    names, config = ["tabby", "tiger cat", "lynx"], Path("image_model/config.json")
    labels = {"id2label": dict(enumerate(names)), "label2id": {}}
    config.write_text(json.dumps(json.loads(config.read_bytes()) | labels))
    Path("classes.txt").write_text("\n".join(names))
    shutil.move("photographs", "tabby")
    shutil.copytree("tabby", "photographs/tabby")
    (photograph := Image.open("tabby/a.png").convert("RGB")).save("photo.jpg")
    Path("masks").mkdir()
    mask = Image.new("L", photograph.size)
    mask.paste(255, (0, 0, 8, 8))
    mask.save("masks/a.png")


@pytest.mark.parametrize("line", RELEASED)
def test_a_command_of_the_released_manual_runs(line, users_files, blank_pictures):
    command, *arguments = shlex.split(line)
    if "best.pt" in arguments:
        torch.save(models.squeezenet1_1(num_classes=3).state_dict(), "best.pt")
    assert main([command, "--model", MODELS[command], *arguments]) == 0
    assert list(Path(arguments[arguments.index("--out") + 1]).rglob("explanation.json"))
