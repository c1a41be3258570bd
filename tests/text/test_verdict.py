"""The verdict on an answer, and the rule that gives only it and each source alone."""

import math
from types import SimpleNamespace

import pytest
import torch
import transformers

import naive
from captum_api import Explanation
from captum_api.text import explain_answer
from tiny_language_models import plain_log_probabilities, tiny

SOURCES = ["a good film", "so bad", "food"]


def short(question, sources):
    return " ".join([*sources, question])


def explain(name="llama", **options):
    return explain_answer(*tiny(name), "why?", SOURCES, prompt=short, **options)


def log_probabilities(name, sources, answer):
    model, tokenizer = tiny(name)
    ids = tokenizer(answer, add_special_tokens=False)["input_ids"]
    return plain_log_probabilities(model, tokenizer(short("why?", sources))["input_ids"], ids)


class Witness(transformers.LlamaForCausalLM):
    """It reads "x" from the source A, knows "y", and all but never says "z", though B helps."""

    def forward(self, input_ids, attention_mask, use_cache, return_dict):
        logits = torch.zeros(*input_ids.shape, len(self.tokenizer))
        x, y, z, stop = self.tokenizer.convert_tokens_to_ids(list("xyz."))
        for row, ids in zip(logits, input_ids, strict=True):
            for place in range(len(ids)):
                text = self.tokenizer.decode(ids[: place + 1])
                if text[-1] in "xyz":
                    row[place, stop] = 20
                elif text.endswith("."):
                    row[place, self.tokenizer(" ", add_special_tokens=False)["input_ids"]] = 20
                elif text.endswith("?"):
                    row[place, x] = 10 * ("A" in text)
                elif text.endswith("x. "):
                    row[place, y] = 6 + ("B" in text)
                else:
                    row[place, z] = -9 + 3 * ("B" in text)
        return SimpleNamespace(logits=logits)


def ask_witness(**options):
    model, tokenizer = tiny("llama")
    witness = Witness(model.config).eval()
    witness.tokenizer = tokenizer
    options = {"answer": "x. y. z.", "prompt": short} | options
    return explain_answer(witness, tokenizer, "?", list("ABC"), **options)


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize("scale", ["log", "probability"])
def test_the_gain_is_that_of_the_formula(name, scale):
    # The tokens are "a", " good", ".", " ", "a", "!".
    bare, full = (log_probabilities(name, sources, "a good. a!") for sources in ([], SOURCES))
    gains = full.exp() * (full - bare)
    whole = explain(name, answer="a good. a!", scale=scale)
    spans = explain(name, answer="a good. a!", scale=scale, spans=["good", "a!"])
    found = [*whole.gain, *spans.gain[0], *(one.gain for one in whole.sentences)]
    parts = [gains, gains[1], gains[4:], gains[:3], gains[4:]]
    assert found == pytest.approx([float(part.sum()) for part in parts], rel=1e-2, abs=1e-7)
    assert whole.gain.shape == (1,) and spans.gain.shape == (1, 2)


def test_only_a_supported_sentence_has_sources():
    e = ask_witness(spans="sentences")
    assert e.support == ["supported", "from memory", "unsupported"]
    assert e.leave_one_out[0, 2, 1] > 2.9
    assert e.roles == [["needed", "unused", "unused"], ["unused"] * 3, ["unused"] * 3]


def test_each_sentence_has_a_verdict_though_the_answer_is_one_output():
    e = ask_witness()
    assert e.values.shape == (1, 3) and e.support == ["supported"]
    assert [(e.answer[one.start : one.end], one.support) for one in e.sentences] == [
        ("x.", "supported"),
        ("y.", "from memory"),
        ("z.", "unsupported"),
    ]
    first = [line.partition(" (")[0] for line in repr(e).splitlines()[1:4]]
    assert first == ["supported: 'x.'", "from memory: 'y.'", "unsupported: 'z.'"]


def test_a_gain_that_just_reaches_the_threshold_is_support():
    gain = float(ask_witness(answer="x").gain)
    assert ask_witness(answer="x", min_gain=gain).support == ["supported"]
    assert ask_witness(answer="x", min_gain=gain + 1e-3).support == ["unsupported"]


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, "2", None, True])
def test_a_bad_threshold_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match="min_gain is"):
        explain(answer="ok", min_gain=bad)


def test_the_verdict_is_saved_and_in_the_table(tmp_path):
    e = ask_witness(spans="sentences", min_gain=2)
    e.save(tmp_path / "e")
    loaded = Explanation.load(tmp_path / "e")
    assert (loaded.support, loaded.sentences, loaded.min_gain) == (e.support, e.sentences, 2)
    frame = loaded.to_frame()
    assert list(frame.support[::3]) == e.support and list(frame.gain[::3]) == e.gain[0].tolist()


@pytest.mark.parametrize("spans", [None, "sentences"])
@pytest.mark.parametrize("rows", [[], [0, 0]])
def test_any_choice_of_the_one_example(spans, rows):
    e = ask_witness(spans=spans)
    assert list(e[rows].to_frame().role) == list(e.to_frame().role) * len(rows)
    assert ("; needed" in repr(e[rows])) == bool(rows)


@pytest.mark.parametrize("n", [1, 3, 20])
def test_solo_tries_each_source_alone(n):
    sources = [chr(ord("A") + i) for i in range(n)]
    e = explain_answer(*tiny("llama"), "why?", sources, answer="ok", prompt=short, rule="solo")
    empty, *alone = (log_probabilities("llama", s, "ok").sum() for s in [[], *sources])
    naive.close(e.values[0], torch.stack(alone) - empty, atol=1e-4)
    assert (e.rule, e.estimator, e.n_evaluations) == ("solo", "solo", min(n + 2, 2**n))
    assert e.roles is e.copies is e.leave_one_out is e.shapley is e.screened_out is None


def test_solo_has_the_same_verdict_and_may_add_searches():
    usual, solo = (ask_witness(rule=r, spans="sentences", evidence=True) for r in ("api", "solo"))
    assert (solo.support, solo.sentences) == (usual.support, usual.sentences)
    assert solo.evidence[0][0].sufficient == [(0,)]


@pytest.mark.parametrize("option", [{"estimator": "exact"}, {"pairs": True}, {"stride": 2}])
def test_solo_refuses_what_it_cannot_follow(option):
    with pytest.raises(ValueError, match="each feature alone"):
        explain(answer="ok", rule="solo", **option)
