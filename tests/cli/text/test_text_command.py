import json
import re

import pytest
import torch
import transformers

from captum_api import Explanation
from captum_api.cli import main
from captum_api.cli._inputs import read_texts
from captum_api.text import explain_text
from captum_api.visualization import text_html
from tiny_text_models import build, tiny

pytestmark = pytest.mark.usefixtures("blank_pictures")


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), *tiny("bert"))


@pytest.fixture
def run(model, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments):
        capsys.readouterr()
        common = ["text", "--model", model, "--out", tmp_path / "out", "--device", "cpu"]
        return main([str(argument) for argument in (*common, *arguments)]), *capsys.readouterr()

    return run


def read(path):
    return json.loads(path.read_text())


def test_one_text(run, tmp_path):
    status, printed, progress = run("Not bad", "--pair", "good", "--target", 2, "--top", 0.2)
    assert status == 0 and "100%" in progress
    assert printed.startswith("Positive") and "Shapley" in printed and "\x1b" not in printed
    out = tmp_path / "out"
    expected = explain_text(*tiny("bert"), "Not bad", text_pair="good", target=2)
    features = read(out / "explanation.json")["features"]
    assert [row["feature"] for row in features] == ["Not", "bad", "good"]
    assert [row["value"] for row in features] == pytest.approx(expected.values[0].tolist())
    page = text_html(Explanation.load(out / "explanation.safetensors"), top=0.2)
    assert (out / "explanation.html").read_text(encoding="utf-8") == page


def test_scores_have_no_probability(run, tmp_path):
    status, printed, _ = run("good", "--outputs", "scores")
    assert status == 0 and "(output " in printed
    assert read(tmp_path / "out" / "explanation.json")["probability"] is None


def test_one_logit_that_loses_is_explained_as_its_opposite(run, tmp_path):
    model, tokenizer = build("bert", id2label={0: "spam"})
    torch.nn.init.zeros_(model.classifier.weight)
    torch.nn.init.constant_(model.classifier.bias, -4)
    folder = save(tmp_path / "lone", model, tokenizer)
    status, printed, _ = run("good", "--model", folder, "--outputs", "logits")
    assert status == 0 and printed.startswith("not spam (probability 0.982)")


def test_four_walks_give_a_margin_by_students_t(run, tmp_path):
    assert run("the film was bad", "--estimator", "difference", "--n-samples", 4)[0] == 0
    for row in read(tmp_path / "out" / "explanation.json")["features"]:
        assert row["margin"] == pytest.approx(3.182 * row["std_error"], rel=1e-3)


def test_evidence_is_printed_saved_and_drawn(run, tmp_path):
    status, printed, _ = run("the film was bad", "--evidence", 0.6)
    (expected,) = explain_text(*tiny("bert"), "the film was bad", evidence=0.6).evidence
    found = read(tmp_path / "out" / "explanation.json")["evidence"]
    assert status == 0 and found["complete"] and found["share"] == 0.6
    assert [tuple(members["features"]) for members in found["necessary"]] == expected.necessary
    words = " + ".join("the film was bad".split()[i] for i in expected.sufficient[0])
    assert f"enough for 60% of the change: {{{words}}}" in printed
    assert "is enough for 60%" in (tmp_path / "out" / "explanation.html").read_text("utf-8")


def test_direction_and_backups_reach_the_library_and_the_json(run, tmp_path):
    assert run("the film was bad", "--direction", "down", "--backups", 0.01)[0] == 0
    expected = explain_text(*tiny("bert"), "the film was bad", direction="down", backups=0.01)
    record = read(tmp_path / "out" / "explanation.json")
    assert (record["direction"], record["backup_groups"]) == (-1, expected.backup_groups[0])
    for column, values in ("value", expected.values), ("leave_one_out", expected.leave_one_out):
        found = [row[column] for row in record["features"]]
        assert found == pytest.approx(values[0].tolist(), abs=1e-5)


def test_one_walk_leaves_the_error_unknown(run, tmp_path):
    assert run("the film was bad", "--estimator", "difference", "--n-samples", 1)[0] == 0
    assert read(tmp_path / "out" / "explanation.json")["features"][0]["std_error"] is None


def test_the_surrogate_gets_enough_walks_on_any_budget(run, tmp_path, monkeypatch):
    monkeypatch.setattr("captum_api.text._explain.TOKEN_BUDGET", 1)
    text = "the film was not good the film was bad"
    assert run(text, "--rule", "shapley", "--estimator", "surrogate")[0] == 0
    found = Explanation.load(tmp_path / "out" / "explanation.safetensors")
    assert (found.estimator, found.n_samples) == ("surrogate", 4)
    gain = found.output - found.baseline_output
    assert found.values.sum().item() == pytest.approx(gain.item(), abs=1e-4)


def test_words_are_coloured_and_cannot_steer_the_terminal(run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    plain, n_codes = re.subn(r"\x1b\[[\d;]+m", "", run("good \x1b[2J\nfilm")[1])
    assert n_codes >= 12 and "\x1b" not in plain
    assert r"good \x1b[2J film" in plain


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "TEXT"),
        ([" "], "empty"),
        (["good " * 80], "--truncate"),
        (["good", "--target", "happy"], "Positive"),
        (["good", "--top", "20"], "0.2"),
        (["--file", "missing.txt"], "missing.txt"),
        (["good", "--model", "/no/such/folder"], "cannot be loaded"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, message):
    status, _, error = run(*arguments)
    assert status == 2 and message in error and error.count("\n") == 1


def test_a_model_without_a_trained_head_or_a_vocabulary_is_refused(run, tmp_path):
    headless = save(tmp_path / "headless", *build("bert", transformers.AutoModel))
    assert "would be random" in run("good", "--model", headless)[2]
    wordless = save(tmp_path / "wordless", tiny("bert")[0])
    cause = "cannot be loaded" if transformers.__version__.startswith("4.") else "no vocabulary"
    assert cause in run("good", "--model", wordless)[2]


@pytest.mark.parametrize(
    "content",
    ["a\u2028é\nb", "\ufeffa\u2028é\r\nb\r\n", "a\u2028é\rb\r", "\n a\u2028é\t\n\n \nb\n"],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "texts").write_bytes(content.encode())
    assert [item.value for item in read_texts(tmp_path / "texts")] == ["a\u2028é", "b"]


@pytest.mark.parametrize(
    ("content", "message"), [("a".encode("utf-16"), "UTF-8"), (b"\n", "no text")]
)
def test_unusable_files(tmp_path, content, message):
    (tmp_path / "texts").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_texts(tmp_path / "texts")


def test_a_file_goes_on_past_bad_lines_resumes_and_mixes_no_settings(run, tmp_path):
    texts, out = tmp_path / "texts.txt", tmp_path / "out"
    texts.write_bytes(b"Good film\ncaf\xe9\n\n" + b"bad " * 80 + b"\ngood\ngood\n")
    assert run("--file", texts, "--target", "happy")[0] == 2
    status, printed, errors = run("--file", texts)
    assert status == 1 and "3 explained" in printed and "Relied on most" in printed
    assert re.search("line 2: .*UTF-8", errors) and re.search("line 4: .*82 tokens", errors)
    counts = {row["feature"]: row["count"] for row in read(out / "importance.json")["features"]}
    assert counts == {"good": 3, "film": 1}

    texts.write_text("Good film\ncafé\n\nbad\ngood\ngood\n", encoding="utf-8")
    status, printed, _ = run("--file", texts)
    assert status == 0 and "2 explained, 3 already done" in printed
    assert len(read(out / "importance.json")["features"]) == 4

    status, _, errors = run("--file", texts, "--unit", "token")
    assert status == 2 and "unit was 'word'" in errors
    other = save(tmp_path / "other", *build("bert", initializer_range=0.1))
    assert "model was" in run("--file", texts, "--model", other)[2]
