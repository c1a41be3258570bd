"""The commands still write the files and fields of version 0.1.0, and resume its jobs.

That release made the two jobs in ``fixtures/jobs_v1`` with the commands of `JOBS`, from the inputs
and models beside them. Their pictures get stand-ins, since nothing reads them.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from PIL import Image

from captum_api import Explanation
from captum_api.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
JOBS = {
    "image": "image photographs --model image_model --grid 2 --target dog --precision float32",
    "text": "text --file texts.txt --model text_model --against Negative --target 2 --top 0.5",
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "jobs_v1", tmp_path / "jobs"))
    for record in Path("image_job").glob("*/explanation.json"):
        Image.new("L", (1, 1)).save(record.with_suffix(".png"))
    for record in Path("text_job").glob("*/explanation.json"):
        record.with_suffix(".html").write_text("<html></html>")


def run(command, out):
    if command.startswith("text") and version("transformers").startswith("4."):
        pytest.skip("the release saved its tokenizer with transformers 5")
    return main([*command.split(), "--out", str(out)])


def read_json(path):
    return json.loads(path.read_bytes())


def results_as_they_lie(out):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in out.glob("*/*")}


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_job_is_left_as_it_is(name, capsys):
    out = Path(f"{name}_job")
    index, before = read_json(out / "index.json"), results_as_they_lie(out)
    assert run(JOBS[name], out) == 0
    assert "0 explained, 2 already done, 0 failed" in capsys.readouterr().out
    assert before and results_as_they_lie(out) == before
    assert index.items() <= read_json(out / "index.json").items()


@pytest.mark.parametrize("name", JOBS)
def test_a_killed_job_ends_as_the_release_would_have_ended_it(name, capsys):
    out = Path(f"{name}_job")
    results = read_json(out / "index.json")["results"]
    _, last = results.values()
    expected = Explanation.load(out / last / "explanation.safetensors")
    (out / "index.json").unlink()
    shutil.rmtree(out / last)
    before = results_as_they_lie(out)

    assert run(f"{JOBS[name]} --seed 1", out) == 2
    assert "seed was 0 and is now 1" in capsys.readouterr().err
    assert run(JOBS[name], out) == 0
    assert "1 explained, 1 already done, 0 failed" in capsys.readouterr().out
    assert before and before.items() <= results_as_they_lie(out).items()
    assert read_json(out / "index.json")["results"] == results
    found = Explanation.load(out / last / "explanation.safetensors")
    torch.testing.assert_close((found.values, found.shapley), (expected.values, expected.shapley))
