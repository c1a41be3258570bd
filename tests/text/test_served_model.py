"""A model behind a stand-in server, against the same model in this process."""

import copy
import threading
import time
import traceback

import pytest
from torch.testing import assert_close

from captum_api.text import ServedModel, explain_answer
from stand_in_server import NAME, StandIn
from tiny_language_models import tiny
from tiny_text_models import tokenizer_of

SOURCES = ["good", "bad food", "café 日本"]
KEY = "sk-7f3a/9c1e+d04b"
TURNS = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}<s>reply\n\n"


@pytest.fixture
def server():
    model, tokenizer = tiny("llama")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = TURNS
    with StandIn(model, tokenizer) as server:
        yield server


def served(server, sources=SOURCES, *, model=None, tokenizer=None, **options):
    model = model or ServedModel(server.client(), NAME)
    options = {"answer": "ok. Né."} | options
    return explain_answer(model, tokenizer or server.tokenizer, "why?", sources, **options)


def local(server, *args, **options):
    return served(server, *args, model=server.model, **options)


def scored(server):
    """The prompts of the requests that came after the check."""
    return [body["prompt"] for body, _ in server.requests if body and body.get("echo")][1:]


def plain(question, sources):
    return f"{' '.join(sources)} {question} A:"


@pytest.mark.parametrize(
    "habits",
    [
        {},
        {"takes_ids": False, "hides_marks": True, "is_shifted": True, "checks_name": False},
        {"takes_ids": False, "adds_start": True},
        {"adds_start": True},
    ],
)
def test_a_served_model_gives_the_local_values(server, habits):
    vars(server).update(habits)
    found, expected = (run(server, spans="sentences") for run in (served, local))
    for name in ("values", "shapley", "output", "gain"):
        assert_close(getattr(found, name), getattr(expected, name), atol=1e-4, rtol=0)
    assert (found.roles, found.support) == (expected.roles, expected.support)
    assert found.model_name == NAME
    assert len(scored(server)) == len(set(map(str, scored(server)))) == 8
    assert all(isinstance(prompt, list) == server.takes_ids for prompt in scored(server))


def test_the_server_writes_the_answer(server):
    with pytest.warns(UserWarning, match="had not finished"):
        found = served(server, answer=None, max_new_tokens=2)
    assert len(found.answer) == 2 and "cut off after 2" in found.decoding
    assert "had not finished" in found.warnings[0]
    assert_close(found.values, local(server, answer=found.answer).values, atol=1e-4, rtol=0)


def test_the_check_is_made_once_and_solo_takes_two_requests_more_than_sources(server):
    model = ServedModel(server.client(), NAME)
    served(server, ["a"], model=model)
    server.requests.clear()
    served(server, model=model, rule="solo")
    assert len(server.requests) == len(SOURCES) + 2


def test_requests_run_side_by_side_and_keep_their_order(server):
    three, open_now, counts = threading.Barrier(3, timeout=20), [], []

    def hold(body, _):
        if 2 < len(scored(server)) <= 8:  # The six between the bare and the full prompt.
            open_now.append(body)
            counts.append(len(open_now))
            time.sleep(0.02 * three.wait())
            open_now.pop()

    server.intercept = hold
    found = served(server, model=ServedModel(server.client(), NAME, max_concurrency=3))
    assert max(counts) == 3
    assert_close(found.values, local(server).values, atol=1e-4, rtol=0)


def test_jitter_of_the_size_of_rounding_is_no_failure(server):
    server.jitter, sources = 0.02, list("abcd")
    options = {"answer": "ok", "backups": True, "evidence": True, "seed": 0}
    options |= {"estimator": "difference", "n_samples": 2}
    found, expected = served(server, sources, **options), local(server, sources, **options)
    assert found.backups is not None and found.evidence is not None
    assert 0 < (found.leave_one_out - expected.leave_one_out).abs().max() < 0.09
    assert len(scored(server)) == len(set(map(str, scored(server))))


@pytest.mark.parametrize(
    ("habits", "options", "message"),
    [
        ({"echoes": False}, {}, "ignores echo"),
        ({"is_shifted": True}, {"prompt": plain}, "shifted by one token"),
        ({"jitter": 2}, {}, "more than rounding"),
        ({}, {"tokenizer": tokenizer_of("bert")}, "--tokenizer"),
        ({"takes_ids": False}, {"tokenizer": tokenizer_of("bert")}, "--tokenizer"),
        ({"reads_at_most": 60}, {}, "another prompt than was sent: 60 tokens"),
        ({"max_model_len": 60}, {}, "reads at most 59"),
        ({"intercept": lambda *_: (200, "<html>Log in</html>")}, {}, "no completion.*Log in"),
        ({"intercept": lambda *_: (200, {"choices": []})}, {}, "no completion"),
    ],
)
def test_a_server_whose_scores_would_be_wrong_is_refused(server, habits, options, message):
    vars(server).update(habits)
    with pytest.raises(ValueError, match=message):
        served(server, **options)


def test_a_check_holds_only_for_prompts_with_the_same_start(server):
    server.is_shifted, model = True, ServedModel(server.client(), NAME)
    served(server, ["a"], model=model)
    with pytest.raises(ValueError, match="shifted"):
        served(server, ["a"], model=model, prompt=plain)


def test_another_model_than_was_named_is_refused(server):
    with pytest.raises(ConnectionError, match=r"404.*large does not exist"):
        served(server, model=ServedModel(server.client(), "large"))
    server.checks_name = False
    with pytest.raises(ValueError, match=f"would answer with another.*'{NAME}'"):
        served(server, model=ServedModel(server.client(), "large"))
    server.intercept = lambda body, _: None if body else (404, "No list here")
    assert served(server, ["a"], model=ServedModel(server.client(), "/home/me/x")).model_name == "x"


def test_tokens_that_merge_at_the_seam_are_never_scored(server):
    options = {"sources": ["a"], "answer": "food", "prompt": lambda *given: plain(*given) + " "}
    assert_close(served(server, **options).output, local(server, **options).output)
    server.takes_ids = False
    with pytest.raises(ValueError, match="merges with the prompt's last"):
        served(server, **options)
    options["prompt"] = plain  # The remedy.
    assert_close(served(server, **options).output, local(server, **options).output)
    # Of the two readings of an answer, "!?" merges and "! ?" does not.
    found = served(server, ["a"], answer="?", prompt=lambda *given: plain(*given) + "!")
    assert found.output.isfinite().all() and scored(server)[-1].endswith("! ?")


def test_a_failure_that_retries_mend_is_none(server):
    server.intercept = lambda *_: (429, "Slow down") if len(server.requests) % 3 == 0 else None
    found = served(server, model=ServedModel(server.client(max_retries=1), NAME, 1))
    assert_close(found.values, local(server).values, atol=1e-4, rtol=0)


def test_a_failed_request_stops_the_question_with_its_cause(server):
    failure = (500, {"error": {"message": "Out of memory"}})
    server.intercept = lambda *_: failure if len(scored(server)) > 3 else None
    with pytest.raises(ConnectionError, match="status 500: Out of memory"):
        served(server, list("abcdef"), model=ServedModel(server.client(), NAME, 2))
    assert len(scored(server)) < 32


@pytest.mark.parametrize("status", [200, 400, 401])
@pytest.mark.parametrize("place", ["key", "address", "header", "key with a line break"])
def test_no_error_shows_the_key(server, status, place):
    options = {
        "key": {"api_key": KEY},
        "address": {"base_url": server.url.replace("//", "//me:7f3a9c1e@")},
        "header": {"default_headers": {"X-Api-Key": KEY}},
        "key with a line break": {"api_key": KEY + "\n"},
    }[place]
    sent = []

    def repeat(_, headers):
        sent.append(headers.get("X-Api-Key") or headers["Authorization"])
        return status, {"error": {"message": f"Bad: {sent[-1]}"}}

    server.intercept = repeat
    with pytest.raises((ConnectionError, ValueError)) as caught:
        served(server, model=ServedModel(server.client(**options), NAME))
    text = "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None
    assert not any(part in text for part in ["7f3a", "9c1e", *(s.split()[-1] for s in sent)])


def test_bad_arguments(server):
    with pytest.raises(TypeError, match=r"client is a str. Pass openai\.OpenAI"):
        ServedModel(server.url, NAME)
    with pytest.raises(ValueError, match="name is ''"):
        ServedModel(server.client(), "")
    with pytest.raises(ValueError, match="max_concurrency is 0"):
        ServedModel(server.client(), NAME, 0)
    with pytest.raises(TypeError, match="wrap a server's client in ServedModel"):
        served(server, model=server.client())
    assert not server.requests
