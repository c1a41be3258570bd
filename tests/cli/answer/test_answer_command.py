import json
import re
from pathlib import Path

import pytest
from torch.testing import assert_close

from captum_api import Explanation
from captum_api.cli import main
from captum_api.text import explain_answer
from tiny_language_models import tiny

FILES = {"explanation.html", "explanation.json", "explanation.safetensors"}
LINES = [
    {"question": "why?", "sources": ["good", "bad"], "answer": "ok. so.", "id": 7},
    {"question": "how?", "sources": {"x": "film", "y": "food"}, "answer": "so"},
    {"question": "who?", "sources": "one\n\ntwo\n\nthree", "answer": "me"},
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("llama", "t5"):
        for part in tiny(name):
            part.save_pretrained(folder / name)
    return folder


@pytest.fixture
def answer(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes/deep").mkdir(parents=True)
    Path("notes/a.txt").write_bytes(b"\xef\xbb\xbfOne. Two.\r\n\r\nThree.\r\n")
    Path("notes/deep/b.MD").write_text("Four.")

    def run(*arguments, model="llama"):
        return main(["answer", "--model", str(models / model), "--out", "out", *arguments])

    return run


def write_lines(*lines):
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path("q.jsonl").write_text("\n".join(texts), encoding="utf-8")


def read(path):
    return json.loads(Path(path).read_bytes())


@pytest.mark.parametrize("model", ["llama", "t5"])
def test_one_question_gives_the_functions_values(answer, model, capsys):
    assert answer("why?", "--sources", "notes", "--answer", "ok. so.", model=model) == 0
    assert {path.name for path in Path("out").iterdir()} == FILES
    passages = ["One. Two.", "Three.", "Four."]
    expected = explain_answer(*tiny(model), "why?", passages, answer="ok. so.", spans="sentences")
    assert_close(Explanation.load("out/explanation.safetensors").values, expected.values)
    record = read("out/explanation.json")
    names = [Path(source["name"]).as_posix() for source in record["sources"]]
    assert names == ["notes/a.txt:1", "notes/a.txt:3", "notes/deep/b.MD:1"]
    assert [span["text"] for span in record["spans"]] == ["ok.", "so."]
    rows = record["spans"][1]["features"]
    assert [row["value"] for row in rows] == pytest.approx(expected.values[0, 1].tolist(), abs=1e-5)
    assert [row["role"] for row in rows] == expected.roles[1]
    assert "3 source(s)" in capsys.readouterr().out


def test_the_models_own_answer_says_how_it_was_written(answer, capsys):
    assert answer("why?", "--sources", "notes", "--max-new-tokens", "2") == 0
    decoding = read("out/explanation.json")["decoding"]
    assert decoding.startswith("greedy") and decoding in capsys.readouterr().out


def test_each_sentence_has_its_direction_and_backups(answer):
    flags = ["--direction", "down", "--backups", "--estimator", "exact"]
    assert answer("why?", "--sources", "notes", "--answer", "ok. so.", *flags) == 0
    options = {"answer": "ok. so.", "spans": "sentences", "direction": "down", "backups": True}
    expected = explain_answer(*tiny("llama"), "why?", ["One. Two.", "Three.", "Four."], **options)
    for i, span in enumerate(read("out/explanation.json")["spans"]):
        assert (span["direction"], span["backup_groups"]) == (-1, expected.backup_groups[0][i])
        alone = [row["leave_one_out"] for row in span["features"]]
        assert alone == pytest.approx(expected.leave_one_out[0, i].tolist(), abs=1e-4)


def test_sentences_spans_and_a_prompt_of_ones_own(answer):
    options = ["--unit", "sentence", "--span", "k", "--prompt", "{x} {sources} {question}"]
    files = ["--sources", "notes/a.txt", "notes/../notes/a.txt"]
    assert answer("{sources}", *files, "--answer", "ok", *options) == 0
    expected = explain_answer(
        *tiny("llama"),
        "{sources}",
        ["One.", "Two.", "Three."],
        answer="ok",
        spans=["k"],
        prompt=lambda question, sources: "{x} " + "\n\n".join(sources) + " " + question,
    )
    assert_close(Explanation.load("out/explanation.safetensors").values, expected.values)


def test_every_file_of_a_folder_is_read_or_named(answer, capsys):
    for name in ("c.markdown", "d.tex", "e.csv", "LICENSE"):
        Path("notes", name).write_text("\ufffd", encoding="utf-8")
    Path("notes/f.pdf").write_bytes(b"%PDF")
    Path("notes/g.bin").write_bytes(b"\xff\0")
    assert answer("why?", "--sources", "notes", "--answer", "ok") == 0
    assert [s["text"] for s in read("out/explanation.json")["sources"]].count("\ufffd") == 4
    assert re.search("2 file.* left out: 'f.pdf', 'g.bin'", capsys.readouterr().err)
    Path("notes/d.tex").write_text("café", encoding="cp1252")
    assert answer("why?", "--sources", "notes", "--answer", "ok") == 2


def test_lines_without_blank_ones_are_reported_as_one_source(answer, capsys):
    Path("lines.txt").write_text("One.\nTwo.\n")
    assert answer("why?", "--sources", "lines.txt", "--answer", "ok") == 0
    assert "--unit sentence" in capsys.readouterr().err


def test_a_job_reports_bad_lines_and_resumes(answer, capsys):
    bad = {
        '{"question": "cut': "not JSON",
        '{"question": "a", "sources": {"x": "a", "x": "b"}}': '"x" occurs twice',
        "[1]": "no JSON object",
        '{"sources": ["a"]}': '"question" is missing',
        '{"question": "a"}': '"sources" is missing',
        '{"question": "a", "sources": []}': "sources is empty",
        '{"question": "a", "sources": [{"txt": "a"}]}': "It is {'txt': 'a'}",
        '{"question": "a", "sources": ["a"], "answer": 1932}': '"answer" is 1932',
        '{"question": "a", "sources": ["a"], "Answer": "b"}': 'as "answer"',
        json.dumps({"question": "a", "sources": ["x" * 300]}): "at most 256",
    }
    write_lines(*LINES, *bad)
    assert answer("--file", "q.jsonl") == 1
    index = read("out/index.json")
    assert list(index["results"]) == ["line 1", "line 2", "line 3"]
    for why, expected in zip(index["failed"].values(), bad.values(), strict=True):
        assert expected in why
    assert len(read(Path("out", index["results"]["line 3"], "explanation.json"))["sources"]) == 3
    write_lines(*LINES, LINES[0])
    assert answer("--file", "q.jsonl") == 0
    assert "1 explained, 3 already done" in capsys.readouterr().out
    assert answer("--file", "q.jsonl", "--scale", "probability") == 2


def test_a_line_is_done_again_when_the_shared_sources_change(answer, capsys):
    write_lines({"question": "why?", "answer": "ok"})
    for text, done in (("Four.", 1), ("Four.", 0), ("Five.", 1)):
        Path("notes/deep/b.MD").write_text(text)
        assert answer("--file", "q.jsonl", "--sources", "notes") == 0
        assert f"{done} explained" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("why?", "needs --sources"),
        ("why? --sources none.txt", "none.txt"),
        ("why? --sources wide.txt", "wide.txt is not UTF-8"),
        ("why? --sources empty", "holds no text"),
        ("why? --sources notes --answer ok --span no", "not in the answer"),
        ("why? --sources notes --prompt {question}", "{sources}"),
        ("--file list.json", "one JSON document"),
        ("--file q.jsonl --answer ok", "for one question"),
    ],
)
def test_mistakes_get_one_line(answer, arguments, message, capsys):
    Path("wide.txt").write_text("One.", encoding="utf-16")
    Path("empty").mkdir()
    Path("list.json").write_text(json.dumps(LINES, indent=1))
    assert answer(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_evidence_is_printed_saved_and_drawn_for_each_sentence(answer, capsys):
    assert answer("why?", "--sources", "notes", "--answer", "ok. so.", "--evidence") == 0
    options = {"answer": "ok. so.", "spans": "sentences", "evidence": True}
    expected = explain_answer(*tiny("llama"), "why?", ["One. Two.", "Three.", "Four."], **options)
    printed, page = capsys.readouterr().out, Path("out/explanation.html").read_text("utf-8")
    spans, panels = read("out/explanation.json")["spans"], page.split('<div class="panel" ')[1:]
    for evidence, span, panel in zip(expected.evidence[0], spans, panels, strict=True):
        sets = span["evidence"]["sufficient"]
        assert [tuple(members["features"]) for members in sets] == evidence.sufficient
        assert f"80% of the change: {{{' + '.join(sets[0]['names'])}}}" in printed
        first = panel.split('class="sufficient"')[1].split("</li>")[0]
        assert all(name in first for name in sets[0]["names"])
