"""`captum-api answer` with a server, and with chats and documents in its file."""

import copy
import json
import sys
from pathlib import Path

import pytest
from torch.testing import assert_close

from captum_api import Explanation
from captum_api.cli import main
from captum_api.text import explain_answer
from stand_in_server import NAME, StandIn
from tiny_language_models import tiny

KEY = "sk-7f3a9c1e"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "why?"}]
LINES = [
    {"question": CHAT, "sources": [{"text": "good", "title": "Guide"}, "bad"], "answer": "ok"},
    {"messages": CHAT, "sources": [{"page_content": "flaky"}], "answer": "so"},
]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPTUM_API_SERVER_KEY", KEY + "\r\n")
    model, tokenizer = tiny("llama")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}|{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained("tokenizer")
    Path("q.jsonl").write_text("\n".join(map(json.dumps, LINES)))
    with StandIn(model, tokenizer) as server:
        yield server


def job(url, *flags):
    named = ["--server", url, "--model", NAME, "--tokenizer", "tokenizer"]
    return main(["answer", "--file", "q.jsonl", "--out", "out", *named, *flags])


def result(line):
    folder = json.loads(Path("out/index.json").read_bytes())["results"][line]
    return Explanation.load(Path("out", folder, "explanation.safetensors"))


def test_a_job_gives_the_functions_result(server):
    assert job(server.url, "--rule", "solo", "--min-gain", "0", "--max-concurrency", "2") == 0
    options = {"answer": "ok", "spans": "sentences", "rule": "solo", "min_gain": 0}
    expected = explain_answer(server.model, server.tokenizer, CHAT, ["good", "bad"], **options)
    found = result("line 1")
    assert_close(found.values, expected.values, atol=1e-4, rtol=0)
    assert (found.rule, found.min_gain, found.support) == ("solo", 0, expected.support)
    assert (found.feature_names[0], found.model_name) == ("Guide", NAME)
    assert result("line 2").texts == ["flaky"]


def test_a_job_keeps_what_it_has_and_writes_no_key_or_address(server, capsys):
    def fail(body, headers):
        if body and "flaky" in server.tokenizer.decode(body["prompt"]):
            return 503, {"error": {"message": f"Overloaded: {headers.values()}"}}
        return None

    server.intercept = fail
    assert job(server.url) == 1
    assert {headers["Authorization"] for _, headers in server.requests} == {f"Bearer {KEY}"}
    printed = "".join(capsys.readouterr())
    assert "line 2: The server answered with status 503: Overloaded" in printed
    files = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    for content in (printed.encode(), *files):
        assert KEY.encode() not in content and b"127.0.0.1" not in content
    with StandIn(server.model, server.tokenizer) as moved:
        assert job(moved.url) == 0
    assert "1 explained, 1 already done" in capsys.readouterr().out
    server.checks_name = False
    server.intercept = lambda body, _: None if body else (404, "No list")
    assert job(server.url, "--model", f"/elsewhere/{NAME}") == 2
    assert "other settings" in capsys.readouterr().err


def test_nothing_of_an_openai_account_is_sent_and_no_other_address_is_used(server, monkeypatch):
    monkeypatch.delenv("CAPTUM_API_SERVER_KEY")
    with StandIn(server.model, server.tokenizer) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS"):
            monkeypatch.setenv(f"OPENAI_{name}", "X-Mine: private")
        server.intercept = lambda *_: (307, "", ("Location", f"{other.url}/completions"))
        assert job(server.url) == job("") == 2
    assert server.requests and not other.requests
    assert not any("private" in str(headers) for _, headers in server.requests)


def test_a_server_that_cannot_score_ends_the_job_before_it_gets_a_question(server, capsys):
    server.echoes = False
    assert job(server.url) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "ignores echo" in line and not Path("out/job.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--server {host}/v1", "an address such as"),
        ("--server http://me:7f3a9c1e@{host}/v1", "put the key in CAPTUM_API_SERVER_KEY"),
        ("--server http://{host}/v1?key=7f3a9c1e", "put the key in CAPTUM_API_SERVER_KEY"),
        ("--server http://{host}x/v1", "an address such as"),
        ("--tokenizer ./none", "--tokenizer ./none cannot be loaded"),
        ("--min-gain nan", "min_gain is nan"),
    ],
)
def test_mistakes_get_one_line_and_send_nothing(server, flags, message, capsys):
    assert job(server.url, *flags.format(host=server.url.split("/")[2]).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "7f3a" not in line and not server.requests


def test_what_is_missing_is_named(server, monkeypatch, capsys):
    assert main(["answer", "--file", "q.jsonl", "--out", "out", "--tokenizer", "tokenizer"]) == 2
    monkeypatch.setitem(sys.modules, "openai", None)
    assert job(server.url) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "behind --server" in first and "pip install openai" in second
