from functools import cache
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.testing import assert_close

import naive
from captum_api import Explanation
from captum_api.text import explain_answer
from tiny_language_models import MAX_TOKENS, build, plain_log_probabilities, tiny
from tiny_text_models import tiny as tiny_classifier

SOURCES = ["a good film", "so bad", "food"]


def short(question, sources):
    return " ".join([*sources, question])


def explain(name="llama", sources=SOURCES, **options):
    return explain_answer(
        *tiny(name), "why?", sources, **{"answer": "ok", "prompt": short} | options
    )


def plain_game(name, answer, tokens=slice(None), sources=SOURCES):
    model, tokenizer = tiny(name)
    ids = tokenizer(answer, add_special_tokens=False)["input_ids"]

    @cache
    def v(present):
        prompt = tokenizer(short("why?", [sources[i] for i in sorted(present)]))["input_ids"]
        return float(plain_log_probabilities(model, prompt, ids)[tokens].sum())

    return lambda present: v(frozenset(present))


def close(actual, expected):
    assert_close(actual.double(), torch.as_tensor(expected).double(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["llama", "alibi", "t5", "bart"])
def test_the_values_are_those_of_the_definition(name):
    v, e = plain_game(name, "ok"), explain(name)
    solo, positive, negative = naive.parts(v, 3)
    close(e.values, (solo + (positive if v({0, 1, 2}) > v(()) else negative).sum(1))[None])
    close(e.shapley[0], naive.shapley(v, 3))
    close(e.leave_one_out[0], [v({0, 1, 2}) - v({0, 1, 2} - {i}) for i in range(3)])
    close(torch.cat([e.baseline_output, e.output]), [v(()), v({0, 1, 2})])
    assert (e.n_evaluations, e.feature_names, e.screened_out) == (8, SOURCES, None)


def test_the_other_rule_and_scale():
    v = plain_game("llama", "ok")
    close(explain(rule="shapley").values[0], naive.shapley(v, 3))
    expected = naive.shapley(lambda s: torch.tensor(v(s), dtype=torch.float64).exp().item(), 3)
    values = explain(rule="shapley", scale="probability").values[0]
    assert_close(values, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_span_sums_the_tokens_that_it_overlaps(name):
    # The tokens are "a", " good", ".", " ", "a", "!".
    e = explain(name, answer="a good. a!", spans=["oo", "a", "a good"], rule="shapley")
    assert e.answer_spans == [(3, 5), (8, 9), (0, 6)] and e.n_evaluations == 8
    for values, tokens in zip(e.values[0], [slice(1, 2), slice(4, 5), slice(2)], strict=True):
        close(values, naive.shapley(plain_game(name, "a good. a!", tokens), 3))
    sentences = explain(name, answer="a good. a!", spans="sentences")
    assert sentences.answer_spans == [(0, 7), (8, 10)] and len(sentences.roles) == 2


def test_sources_by_name_or_from_one_text():
    named = explain(sources=dict(zip("xyz", SOURCES, strict=True)))
    assert (named.feature_names, named.texts) == (["x", "y", "z"], SOURCES)
    assert_close(named.values, explain().values)
    assert explain(sources="One. Dr. Two!\n\nThree\n ").texts == ["One.", "Dr. Two!", "Three"]


def test_the_same_passage_twice_is_scored_once():
    e = explain(sources=["food", "food"])
    assert e.n_evaluations == 3 and e.values[0, 0] == e.values[0, 1]


def test_without_an_answer_the_greedy_one_is_explained():
    model, tokenizer = build("llama")
    letters = tokenizer.convert_tokens_to_ids(list("abcdefgh"))
    with torch.no_grad():
        model.lm_head.weight[letters] *= 20
    model.generation_config.do_sample = True
    ids = tokenizer(short("why?", SOURCES))["input_ids"]
    for _ in range(4):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    with pytest.warns(UserWarning, match="not finished"):
        e = explain_answer(model, tokenizer, "why?", SOURCES, prompt=short, max_new_tokens=4)
    assert e.answer == tokenizer.decode(ids[-4:])
    close(e.output[0], plain_log_probabilities(model, ids[:-4], ids[-4:]).sum())


class Reader(transformers.LlamaForCausalLM):
    """Answers "y" with a logit that is a function of the capital letters in the prompt."""

    def forward(self, input_ids, attention_mask, use_cache, return_dict):
        logits = torch.zeros(*input_ids.shape, len(self.tokenizer))
        for row, ids in zip(logits, input_ids, strict=True):
            letters = set(self.tokenizer.decode(ids))
            row[:, self.tokenizer.convert_tokens_to_ids("y")] = self.logit(letters) - 1.0
        return SimpleNamespace(logits=logits)


def read(logit, sources, **options):
    model, tokenizer = tiny("llama")
    reader = Reader(model.config).eval()
    reader.tokenizer, reader.logit = tokenizer, logit
    options = {"answer": "y", "prompt": short, "min_gain": 0} | options
    return explain_answer(reader, tokenizer, "?", sources, **options)


def test_needed_backed_up_against_and_unused():
    e = read(lambda s: 3 * bool({"A", "B"} & s) + 3 * ("N" in s) - 2 * ("X" in s), list("ANBXU"))
    assert e.roles == [["backed up", "needed", "backed up", "against", "unused"]]
    assert e.copies == [[[0, 2]]]


def test_two_copies_that_lower_the_answer_each_get_the_whole_fall():
    def logit(letters):
        return -3 * bool({"X", "Y"} & letters)

    e = read(logit, list("XUY"))
    fall = float(e.output - e.baseline_output)
    assert fall < -2 and e.direction.tolist() == [-1]
    close(e.values, [[fall, 0, fall]])
    close(read(logit, list("XUY"), direction="up").values, [[fall / 2, 0, fall / 2]])


def test_a_source_of_modest_effect_is_still_needed():
    assert read(lambda s: 3 * ("A" in s) + ("B" in s), list("AB")).roles == [["needed"] * 2]


def test_the_copies_of_two_facts_form_two_groups():
    e = read(
        lambda s: 5 * (bool({"A", "B"} & s) and bool({"C", "D"} & s)), list("ACUBD"), backups=True
    )
    assert e.copies == e.backup_groups == [[[0, 3], [1, 4]]]


@pytest.mark.parametrize("seed", range(3))
def test_two_walks_group_three_copies(seed):
    e = read(lambda s: 5 * bool(set("ABC") & s), list("UAVWBXYC"), seed=seed)
    assert (e.estimator, e.n_samples, e.copies) == ("difference", 2, [[[1, 4, 7]]])


def test_many_sources_are_screened_and_a_pair_survives():
    sources = [chr(ord("A") + i) for i in range(20)]
    e = read(lambda s: 5 * ({"C", "Q"} <= s), sources)
    assert sorted(set(range(20)) - set(e.screened_out)) == [2, 16]
    assert [i for i, role in enumerate(e.roles[0]) if role == "needed"] == [2, 16]
    assert e.n_evaluations < 20 * 19 / 2


def test_saved_and_loaded(tmp_path):
    e = explain(answer="a. b.", spans="sentences")
    e.save(tmp_path / "e")
    loaded = Explanation.load(tmp_path / "e")
    for name in ("question", "answer", "answer_spans", "roles", "copies", "texts", "scale"):
        assert getattr(loaded, name) == getattr(e, name)
    assert_close(loaded.leave_one_out, e.leave_one_out)
    assert len(loaded.to_frame()) == 6 and "so bad" in repr(loaded)


def test_options_reach_the_estimate(capsys):
    sources = list("abcdefg")
    e = explain(sources=sources, rule="shapley", estimator="posterior", show_progress=True)
    assert e.estimator == "posterior" and len(e.roles[0]) == 7
    assert "Explaining" in capsys.readouterr().err
    first, second = (explain(sources=sources, n_samples=3, seed=1) for _ in range(2))
    assert first.n_samples == 3 and torch.equal(first.values, second.values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": []}, "sources is empty"),
        ({"sources": {}}, "sources is empty"),
        ({"sources": " \n"}, "sources is empty"),
        ({"sources": ["a", " "]}, r"sources\[1\] is empty"),
        ({"sources": ["a", None]}, r"sources\[1\] must be a str"),
        ({"sources": {"a", "b"}}, "sources is a set"),
        ({"answer": " "}, "The answer is empty"),
        ({"spans": ["no"]}, "'no' is not in the answer"),
        ({"spans": []}, "spans is empty"),
        ({"spans": "ok"}, r"a list such as \['ok'\]"),
        ({"sources": ["x" * 300]}, f"305 tokens.*at most {MAX_TOKENS}"),
        ({"sources": ["x" * 300], "answer": None}, f"305 tokens.*at most {MAX_TOKENS}"),
        ({"sources": ["x" * 250]}, f"257 tokens.*at most {MAX_TOKENS}"),
        ({"prompt": "{question}"}, "must be a function"),
        ({"prompt": lambda question, sources: sources}, "must return a str"),
        ({"prompt": lambda question, sources: "".join(sources)}, "no token"),
        ({"chat_template_kwargs": {"mood": "glad"}}, "Leave it out"),
        ({"chat_template_kwargs": "glad"}, "must be a dict"),
        ({"max_new_tokens": 0}, "max_new_tokens is 0"),
        ({"direction": "left"}, "direction is 'left'"),
        ({"scale": "logit"}, "scale is 'logit'"),
        ({"screen": 0}, "screen is 0"),
        ({"n_sample": 2}, "Did you mean 'n_samples'"),
        ({"estimator": "gradient"}, "no gradient"),
        ({"max_evaluations": 3}, "max_evaluations"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(options, message):
    model, calls = tiny("llama")[0], []
    with (
        model.register_forward_pre_hook(lambda *_: calls.append(1)),
        pytest.raises((TypeError, ValueError), match=message),
    ):
        explain(**options)
    assert not calls


def test_a_classifier_is_refused():
    with pytest.raises(TypeError, match="AutoModelForCausalLM"):
        explain_answer(*tiny_classifier("bert"), "why?", SOURCES)
