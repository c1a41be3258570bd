"""The verdict's first place in what the command writes, and the overview of a job."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from captum_api.cli import main
from captum_api.cli.answer import _run

COMMAND = "answer --sources notes --model language_model --prompt {sources}{question}"
FORMULA, MARKUP = '=HYPERLINK("x"), é', "<img src=x onerror=f()>"
VERDICTS = {"good": "supported", "bad": "unsupported", "film": "from memory"}


@pytest.fixture(autouse=True)
def verdicts_by_first_word(samples, monkeypatch):
    """A tiny random model supports nothing, so each sentence says which verdict it is to get."""
    explain_answer = _run.explain_answer

    def explain(*arguments, **options):
        e = explain_answer(*arguments, **options)
        words = [e.answer[slice(*span)].split()[0].lower() for span in e.answer_spans]
        support = [VERDICTS.get(word, "unsupported") for word in words]
        return replace(e, subject=replace(e.subject, support=support))

    monkeypatch.setattr(_run, "explain_answer", explain)


def run_job(*lines, out="answers"):
    """Adds the lines to the job of two questions that the last release made."""
    with Path("questions.jsonl").open("a", encoding="utf-8") as file:
        file.writelines(
            f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines
        )
    return main([*COMMAND.split(), "--file", "questions.jsonl", "--out", out])


def table(out="answers"):
    with Path(out, "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("rule", ["api", "solo"])
def test_the_verdict_comes_first(rule, capsys):
    arguments = ["why", "--answer", "bad film. Good film.", "--rule", rule, "--out", "out"]
    assert main([*COMMAND.split(), *arguments]) == 0
    assert capsys.readouterr().out.startswith("unsupported: bad film. (gain ")
    record = json.loads(Path("out/explanation.json").read_bytes())
    assert list(record.items())[2] == ("support", ["unsupported", "supported"])
    assert record["model"] == "language_model" and record["spans"][0]["relies_on"] == []
    assert [next(iter(span.values())) for span in record["spans"]] == record["support"]


def test_a_job_of_the_last_release_gets_an_overview_with_the_unsupported_first(page):
    status = run_job(
        {"question": f" \t{FORMULA}", "answer": "good film"},
        {"question": "-1", "answer": "film good"},
        {"question": MARKUP, "answer": "good film. Bad film."},
        {"question": "@who", "sources": []},
        '+cut \\ud83d "',
    )
    assert status == 1
    rows = table()
    assert [(int(row["line"]), row["verdict"]) for row in rows] == [
        *[(5, "unsupported"), (6, "failed"), (7, "failed"), (1, "no verdict"), (2, "no verdict")],
        *[(4, "from memory"), (3, "supported")],
    ]
    assert [rows[i]["question"] for i in (1, 5, 6)] == ["'@who", "'-1", f"'{FORMULA}"]
    assert rows[0]["unsupported"] == "Bad film." and "sources is empty" in rows[1]["error"]
    assert rows[2]["question"].startswith("'+cut") and float(rows[0]["lowest_gain"]) < 9
    assert all(Path("answers", row["page"]).is_file() != bool(row["error"]) for row in rows)

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(Path("answers/report.html").absolute().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("td mark").all_text_contents() == ["Bad film."]
    assert page.get_by_text(MARKUP).is_visible() and page.get_by_text("is empty").is_visible()
    page.select_option("#order", label="Line")
    page.fill("#query", "good film")
    links = page.locator("a").filter(visible=True)
    assert links.all_text_contents()[-3:] == ["line 3", "line 4", "line 5"]
    page.select_option("#show", label="Supported (1)")
    page.focus("#order")
    page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.inner_text("label .badge") == "Supported"
    page.go_back()
    page.get_by_text("1 of 7 shown").wait_for()
    assert page.locator("a").all_text_contents() == [f"line {n}" for n in range(1, 6)]


def test_a_job_in_which_all_failed_has_an_overview_too():
    Path("questions.jsonl").write_text("")
    assert run_job({"question": [{"role": "user", "content": "why"}], "answer": 1}, out="out") == 1
    assert [(row["question"], row["verdict"]) for row in table("out")] == [("why", "failed")]


def test_a_warning_reaches_the_page_and_the_overview():
    Path("questions.jsonl").write_text('{"question": "why"}')
    arguments = "--file questions.jsonl --max-new-tokens 2 --out out"
    assert main([*COMMAND.split(), *arguments.split()]) == 0
    (row,) = table("out")
    assert "max_new_tokens" in row["warnings"]
    for name in ("report.html", row["page"]):
        assert Path("out", name).read_text(encoding="utf-8").count("max_new_tokens") == 1
