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

from captum_api.cli import main
from stand_in_server import NAME, StandIn
from tiny_language_models import tiny

ROOT = Path(__file__).parents[2]
SHOWN = [
    line
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for line in re.findall(r"(?m)^captum-api (.*)", page.read_text("utf-8").replace("\\\n", ""))
]
RELEASED = [
    "image photo.jpg --out result --maps class,api",
    'image photo.jpg --out result --maps class --target tabby --against "tiger cat"',
    "image photographs --out maps --maps class --truth subfolders --masks masks",
    "image photo.jpg --out result --model torchvision:resnet50 --weights best.pt "
    "--labels classes.txt",
    'text "Great cast, wonderful music" --out out/one --evidence',
    "text --file reviews.txt --out out/many --model path/to/classifier --target POSITIVE",
    'answer "When did the Harlow Bridge open?" --sources notes/ forum.txt --out out',
    "answer --file questions.jsonl --model google/flan-t5-base --out job",
    "causal cars.csv --graph edges.csv --outcome mpg --out result --row 0 --n-refits 10",
]
# Flags that come last, and so put a tiny model in place of the one that is shown.
TINY = {
    "image": "--model image_model",
    "text": "--model review_model",
    "answer": "--model llama --max-new-tokens 3",
    "causal": "",
}
TINY_CHECKPOINT = "--model torchvision:squeezenet1_1 --size 32 --grid 2"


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
    Path("forum.txt").write_text("It opened in 1958.")
    example = re.search(r"```json\n(.*)", (ROOT / "docs/answers.md").read_text("utf-8"))
    Path("questions.jsonl").write_text(example[1])
    Path("cars.csv").write_text(Path("table.csv").read_text().replace("a,y", "a,mpg"))
    for part in tiny("llama"):
        part.save_pretrained("llama")
    shutil.copytree("llama", "tokenizer")


def test_the_manual_shows_each_command():
    assert {line.split()[0] for line in SHOWN} == set(TINY)


@pytest.mark.parametrize("line", dict.fromkeys(SHOWN + RELEASED))
def test_a_command_of_the_manual_runs(line, users_files, blank_pictures):
    arguments = shlex.split(line)
    flags = TINY[arguments[0]]
    if "best.pt" in arguments:
        torch.save(models.squeezenet1_1(num_classes=3).state_dict(), "best.pt")
        flags = TINY_CHECKPOINT
    if "cars.csv" in arguments:
        Path("edges.csv").write_text("source,target\na,mpg\n")
    with StandIn(*tiny("llama")) as server:
        if "--server" in arguments:
            flags = f"--server {server.url} --model {NAME}"
        assert main(arguments + flags.split()) == 0
    assert list(Path(arguments[arguments.index("--out") + 1]).rglob("explanation.json"))
