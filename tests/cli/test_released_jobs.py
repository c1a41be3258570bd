"""What the two releases called 0.1.0 wrote is resumed, or replaced, and is never mixed up.

The first made the jobs in ``fixtures/jobs_v1`` and the second those in ``jobs_v2``, with the
commands of `JOBS`, from the inputs and models beside them. The first one's pictures get stand-ins.
"""

import json
import shutil
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from PIL import Image

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli._folder import read_record
from captum_api.cli._migration import api_titles
from captum_api.cli.image._rows import Row, ranking_map

IMAGE = "image photographs --model image_model --precision float32"
JOBS = {
    "image_job": f"{IMAGE} --grid 2 --target dog",
    "text_job": "text --file texts.txt --model text_model --against Negative --target 2 --top 0.5",
    "images": f"{IMAGE} --grid 4 --maps class,api --n-samples 2",
    "texts": "text --file reviews.txt --model review_model --target 2 --n-samples 2",
    "answers": "answer --file questions.jsonl --sources notes --model language_model "
    "--prompt {sources}{question}",
}
SAVED = sorted((Path(__file__).parents[1] / "fixtures").glob("jobs_*/*/*-*/explanation.json"))
CAUSAL = "causal table.csv --graph edges.csv --outcome y --row 0 --mechanism linear --n-draws 20"


@pytest.fixture(autouse=True)
def stand_ins(samples, blank_pictures):
    for record in Path("image_job").glob("*/explanation.json"):
        Image.new("L", (1, 1)).save(record.with_suffix(".png"))
    for record in Path("text_job").glob("*/explanation.json"):
        record.with_suffix(".html").write_text("<html></html>")


def resume(job, options=""):
    if job == "text_job" and version("transformers").startswith("4."):
        pytest.skip("the release saved its tokenizer with transformers 5")
    return main([*JOBS[job].split(), *options.split(), "--out", job])


def read_json(*path):
    return json.loads(Path(*path).read_bytes())


def results_as_they_lie(job):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(job).glob("*/*.*")}


def load(job, name):
    folder = read_json(job, "index.json")["results"][name]
    return Explanation.load(Path(job, folder, "explanation.safetensors"))


def forget(job, name):
    shutil.rmtree(Path(job, read_json(job, "index.json")["results"][name]))


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_keeps_its_results_and_is_finished(job, capsys):
    results = read_json(job, "index.json")["results"]
    *_, last = results
    expected = load(job, last)
    forget(job, last)
    Path(job, "index.json").unlink()
    Path(job, ".partial", "0" * 32).mkdir(parents=True)
    before = results_as_they_lie(job)

    assert resume(job, "--seed 1") == 2
    assert "seed was 0 and is now 1" in capsys.readouterr().err
    assert resume(job) == 0
    assert f"1 explained, {len(results) - 1} already done, 0 failed" in capsys.readouterr().out
    assert before and before.items() <= results_as_they_lie(job).items()
    assert read_json(job, "index.json")["results"] == results
    assert not Path(job, ".partial").exists()
    assert load(job, last).estimator != "gradient"
    if expected.estimator == "exact" and job != "answers":  # Answers are now scored otherwise.
        torch.testing.assert_close(load(job, last).shapley, expected.shapley, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("job", "options"),
    [("images", "--estimator gradient --direction up"), ("text_job", "--direction up")],
)
def test_naming_the_old_defaults_finishes_a_job_as_it_began(job, options):
    *_, last = read_json(job, "index.json")["results"]
    expected = load(job, last)
    forget(job, last)
    assert resume(job, "--direction down") == 2
    assert [resume(job, options), resume(job, options), resume(job)] == [0, 0, 2]
    torch.testing.assert_close(load(job, last).values, expected.values, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.parent.name)
def test_a_releases_result_opens_with_the_values_of_its_json(path):
    explanation, record = Explanation.load(path.with_suffix(".safetensors")), read_json(path)
    rows = [row for part in record.get("spans", [record]) for row in part.get("features", ())]
    assert rows and explanation.estimator == record["estimator"]
    assert explanation.values.flatten().tolist() == pytest.approx([row["value"] for row in rows])


def draw_masks():
    Path("masks").mkdir()
    for name, box in ("a", (0, 0, 1, 2)), ("b", (0, 0, 2, 1)):
        mask = Image.new("L", (2, 2))
        mask.paste(255, box)
        mask.resize(Image.open(f"photographs/{name}.png").size, 0).save(f"masks/{name}.png")


def test_one_map_ranks_a_job_that_only_now_gets_class_maps():
    draw_masks()
    forget("image_job", "b.png")
    assert resume("image_job", "--masks masks") == 0
    rows = read_json("image_job/report.json")["photographs"]
    assert {row["name"]: "class" in row["outside_mask"] for row in rows} == {
        "a.png": False,
        "b.png": True,
    }
    shares = [row["outside_mask"]["api"] for row in rows]
    assert shares == sorted(shares, reverse=True)
    assert "API outside the mask" in Path("image_job/report.html").read_text(encoding="utf-8")
    assert [row["predicted"] is None for row in rows] == [row["name"] == "a.png" for row in rows]


def test_maps_from_slopes_are_not_ranked_or_averaged_with_others(capsys):
    draw_masks()
    forget("images", "a.png")
    assert resume("images", "--masks masks") == 0
    rows = {row["titles"]["api"]: row for row in read_json("images/report.json")["photographs"]}
    printed = capsys.readouterr().out
    for title in ("API", "API (gradient)"):
        assert f"{title}: {rows[title]['outside_mask']['api']:.0%} outside" in printed
    assert "Class map outside the mask" in Path("images/report.html").read_text(encoding="utf-8")


def test_where_only_api_can_rank_each_method_has_its_own_ranking():
    def row(title, share):
        unused = dict.fromkeys(field.name for field in fields(Row))
        return Row(**unused | {"titles": {"api": title}, "outside_mask": {"api": share}})

    rows = [row("API", 0.9), row("API", 0.1), row("API (gradient)", 0.5), row("API", None)]
    assert (
        sorted([*rows[2:], rows[1], rows[0]], key=lambda row: row.by_share(ranking_map(rows)))
        == rows
    )


def test_old_maps_that_show_the_other_side_are_told_apart():
    rose, fell = ({"estimator": "exact", "output": v, "baseline_output": 0} for v in (1, -1))
    up, down = (fell | {"rule": "api", "direction": side} for side in (1, -1))
    assert api_titles([rose, fell, up]) == ["API"] * 3
    assert api_titles([rose, fell, down]) == ["API", "API (up)", "API"]


def test_the_summary_of_texts_leaves_out_values_from_slopes(capsys):
    assert resume("texts") == 0
    summary = read_json("texts/importance.json")
    assert summary["left_out"] == ["line 2"] and "leaves out 1 text" in capsys.readouterr().out
    words = [word for line in (1, 3) for word in load("texts", f"line {line}").feature_names]
    assert sum(row["count"] for row in summary["features"]) == len(words)


def test_a_hub_models_job_is_resumed_with_the_commit_that_its_name_held():
    for attached, commit in ("None", None), ("abc", "abc"):
        settings = {"command": "text", "model": f"owner/name@{attached}"}
        Path("job.json").write_text(json.dumps({"format_version": 1, "settings": settings}))
        found = read_record(Path("job.json"))["settings"]
        assert (found["model"], found["commit"]) == ("owner/name", commit)


@pytest.mark.parametrize("result", ["causal", "images/a_*", "texts/line_1-*", "answers/line_1-*"])
def test_one_result_of_a_release_is_replaced_whole(result):
    shutil.copytree(next(Path().glob(result)), "out")
    assert main("text good --model review_model --out out".split()) == 0
    assert sorted(path.suffix for path in Path("out").iterdir()) == [
        ".html",
        ".json",
        ".safetensors",
    ]


def test_a_users_file_beside_a_releases_result_is_refused():
    shutil.copy("image_model/model.safetensors", "causal")
    assert main([*CAUSAL.split(), "--out", "causal"]) == 2
    shutil.copy("photographs/a.png", "causal/explanation.png")
    assert main("image --model image_model --grid 2 --out causal".split()) == 2
