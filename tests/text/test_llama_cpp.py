"""SmolLM2 behind a real llama-cpp-python server, against the same weights in this process."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_api import Explanation
from captum_api.cli import main
from captum_api.text import ServedModel, explain_answer
from gguf_files import write_gguf

PYTHON = os.environ.get("LLAMA_CPP_PYTHON")
pytestmark = [pytest.mark.network, pytest.mark.skipif(not PYTHON, reason="make test-llama-cpp")]
NAME, KEY = "HuggingFaceTB/SmolLM2-135M-Instruct", "sk-local-5f2c81"
QUESTION = "When did the Harlow Bridge open?"
SOURCES = ["It opened in 1958.", "It is long.", "Harlow Bridge: opened 1958."]
# Without the template's own system message, the prompts are shorter.
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]


@pytest.fixture(scope="module")
def local():
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(NAME)


@pytest.fixture(scope="module")
def serve(local, tmp_path_factory):
    write_gguf(weights := tmp_path_factory.mktemp("gguf") / "model.gguf", *local)

    @contextmanager
    def serve(*flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [PYTHON, "-m", "llama_cpp.server", "--model", weights, "--model_alias", NAME]
        command += f"--host 127.0.0.1 --port {port} --api_key {KEY} --n_ctx 256".split()
        command += ["--n_threads", "1", "--n_threads_batch", "1", "--verbose", "false", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while socket.socket().connect_ex(("127.0.0.1", port)):
                    assert process.poll() is None, "The server did not start."
                    time.sleep(0.5)
                yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY)
            finally:
                process.terminate()

    yield serve
    weights.unlink()


@pytest.fixture(scope="module")
def client(serve):
    with serve() as client:
        yield client


def plain(question, sources, start=""):
    return f"{start}{' '.join(sources)}\nQ: {question}\nA:"


def assert_same(served, expected):
    gap = float((served.values - expected.values).abs().max())
    print(f"\nValues of up to {expected.values.abs().max():.1f} nats differ by at most {gap:.4f}.")
    assert gap < 0.05 and (served.support, served.roles) == (expected.support, expected.roles)
    assert torch.allclose(served.gain, expected.gain, atol=0.05)


def test_a_chat_gets_the_local_values(client, local):
    served = explain_answer(ServedModel(client, NAME), local[1], CHAT, SOURCES)
    assert "1958" in served.answer and served.support == ["supported"]
    assert_same(served, explain_answer(*local, CHAT, SOURCES, answer=served.answer))


def test_the_guides_example(client):
    page = (Path(__file__).parents[2] / "docs/servers.md").read_text(encoding="utf-8")
    code = page.split("```python\n")[1].split("```")[0].replace("no-key", KEY)
    exec(code.replace("http://localhost:8000/v1", str(client.base_url)), names := {})
    assert names["explanation"].support == ["supported"]


def test_the_command_scores_an_answer_beyond_ascii(client, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPTUM_API_SERVER_KEY", KEY)
    Path("notes.txt").write_text(source := "Zoë opened it in 東京.", encoding="utf-8")
    flags = ["--server", str(client.base_url), "--answer", source, "--out", "out"]
    assert main(["answer", "Who?", "--sources", "notes.txt", *flags]) == 0
    expected = explain_answer(*local, "Who?", [source], answer=source, spans="sentences")
    assert_same(Explanation.load("out/explanation.safetensors"), expected)


def test_what_the_server_would_get_wrong_is_refused(client, local):
    with pytest.raises(ValueError, match=f"would answer with another.*{NAME}"):
        explain_answer(ServedModel(client, "llama-70b"), local[1], QUESTION, SOURCES)
    other = AutoTokenizer.from_pretrained("openai-community/gpt2", bos_token="<|im_start|>")
    options = {"answer": "1958", "prompt": lambda *given: plain(*given, "<|im_start|>")}
    with pytest.raises(ValueError, match="--tokenizer"):
        explain_answer(ServedModel(client, NAME), other, QUESTION, SOURCES, **options)
    with pytest.raises(ConnectionError, match="context length"):
        explain_answer(ServedModel(client, NAME), local[1], QUESTION, ["long " * 300])


def test_shifted_scores_are_refused_and_the_remedy_mends_them(client, serve, local):
    arguments, options = (QUESTION, SOURCES[:2]), {"answer": "In 1958.", "prompt": plain}
    with pytest.raises(ValueError, match="shifted by one token") as refusal:
        explain_answer(ServedModel(client, NAME), local[1], *arguments, **options)
    print(f"\n{refusal.value}")
    with serve(*str(refusal.value).rstrip(".").split()[-2:]) as mended:
        model = ServedModel(mended, NAME)
        served = explain_answer(model, local[1], *arguments, **options)
        options["prompt"] = lambda question, sources: plain(question, sources, "<|im_start|>")
        expected = explain_answer(*local, *arguments, **options)
        assert_same(served, expected)
        # A start token that the prompt has is not doubled.
        assert_same(explain_answer(model, local[1], *arguments, **options), expected)
