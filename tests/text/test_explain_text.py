import itertools
import math

import pytest
import torch
import transformers
from torch.testing import assert_close

from captum_api import Explanation
from captum_api.text import explain_text
from tiny_text_models import FAMILIES, MAX_TOKENS, REAL_MODEL, build, own_logits, tiny

pytestmark = pytest.mark.filterwarnings("ignore:With every word absent")
TEXT = "The unforgettable film!"
LONG = " ".join(["the film was not bad"] * 6)
COARSE = {"estimator": "gradient", "stride": 4, "shapley_samples": 2, "seed": 0}


def close(actual, expected):
    assert_close(actual.flatten(), torch.as_tensor(expected).flatten(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pair", [None, "so good"])
def test_every_estimator_plays_the_models_own_game(family, pair):
    model, tokenizer = tiny(family)
    logits = own_logits(model, tokenizer, TEXT, pair)
    exact, *others = (
        explain_text(model, tokenizer, TEXT, text_pair=pair, estimator=estimator, n_samples=2)
        for estimator in ("exact", "difference", "gradient")
    )
    assert exact.target == logits.argmax()
    assert exact.probability == pytest.approx(logits.softmax(0).max().item(), abs=1e-5)
    assert exact.feature_names == ["The", "unforgettable", "film", "!", *(pair or "").split()]
    for explanation in (exact, *others):
        close(explanation.output, logits.max())
        close(explanation.baseline_output, exact.baseline_output)
        close(explanation.solo, exact.solo)
        close(explanation.shapley.sum(), explanation.output - explanation.baseline_output)
        assert explanation.to_attribution().shape == (1, len(tokenizer(TEXT, pair).input_ids))


@pytest.mark.parametrize(("family", "token"), [("roberta", "<pad>"), ("gpt2-padded", None)])
def test_padding_as_the_baseline_moves_no_position(family, token):
    model, tokenizer = tiny(family)
    by_id = explain_text(model, tokenizer, TEXT, baselines=token)
    embedding = model.get_input_embeddings().weight[tokenizer.pad_token_id]
    close(by_id.values, explain_text(model, tokenizer, TEXT, baselines=embedding).values)


@pytest.mark.parametrize(("baselines", "token"), [(None, "[MASK]"), ("[UNK]", "[UNK]"), (5, "the")])
def test_values_are_those_of_the_formula_on_retyped_texts(baselines, token):
    model, tokenizer = tiny("bert")
    words, n_tokens = ["not", "unforgettable", "film"], [1, 3, 1]

    def value(present):
        typed = [w if i in present else f"{token} " * n_tokens[i] for i, w in enumerate(words)]
        logits = own_logits(model, tokenizer, " ".join(typed))
        return float(logits[2] - logits[0])

    api, shapley = [0.0] * 3, [0.0] * 3
    clip = max if value(range(3)) > value([]) else min
    for order in itertools.permutations(range(3)):
        for position, i in enumerate(order):
            gains = [value({*order[:k], i}) - value(order[:k]) for k in range(position + 1)]
            along = sum(clip(b - a, 0) for a, b in itertools.pairwise(gains))
            api[i] += (gains[0] + along) / math.factorial(3)
            shapley[i] += gains[-1] / math.factorial(3)

    options = {"target": "positive", "against": 0, "baselines": baselines}
    explanation = explain_text(model, tokenizer, " ".join(words), **options)
    close(explanation.values, api)
    close(explanation.shapley, shapley)
    assert explanation.target_name == "Positive against Negative"
    close(
        explain_text(model, tokenizer, " ".join(words), rule="shapley", **options).values, shapley
    )


@pytest.mark.parametrize(
    ("n_words", "options", "estimator"),
    [
        (8, {}, "exact"),
        (25, {"rule": "shapley", "n_samples": 4}, "posterior"),
        (8, {"stride": 2}, "gradient"),
    ],
)
def test_the_estimator_follows_the_length_and_a_shapley_map_is_always_there(
    n_words, options, estimator
):
    explanation = explain_text(*tiny("distilbert"), " ".join(LONG.split()[:n_words]), **options)
    assert explanation.estimator == estimator
    close(explanation.shapley.sum(), explanation.output - explanation.baseline_output)


def test_coarse_walks_take_few_gradients_and_count_every_evaluation():
    model, tokenizer = tiny("bert")
    rows = {"backward": 0, "forward": 0}

    def count(module, args, kwargs):
        inputs = kwargs.get("inputs_embeds", kwargs.get("input_ids"))
        rows["backward" if inputs.requires_grad else "forward"] += len(inputs)

    with model.register_forward_pre_hook(count, with_kwargs=True):
        explanation = explain_text(model, tokenizer, LONG, **COARSE)
    assert 0 < rows["backward"] < explanation.n_samples * 30 / 2
    assert 0 <= sum(rows.values()) - explanation.n_evaluations <= 30  # the first checks
    again = explain_text(model, tokenizer, LONG, **COARSE)
    assert torch.equal(again.values, explanation.values)
    assert torch.equal(again.shapley, explanation.shapley)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_work_in_any_mode_and_leave_the_model_alone(mode):
    model, tokenizer = tiny("bert")
    expected = explain_text(model, tokenizer, LONG, **COARSE)
    with mode():
        close(explain_text(model, tokenizer, LONG, **COARSE).values, expected.values)
    assert all(p.grad is None and p.requires_grad for p in model.parameters())


def test_a_list_gives_a_list():
    first, second = explain_text(*tiny("bert"), ["good", "bad film"], text_pair=["was", "not"])
    assert first.feature_names == ["good", "was"]
    close(second.values, explain_text(*tiny("bert"), "bad film", text_pair="not").values)


def test_a_bad_text_in_a_list_is_found_before_the_model_runs():
    model, tokenizer = tiny("bert")
    hook = model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with hook, pytest.raises(ValueError, match=r"text\[1\].*empty"):
        explain_text(model, tokenizer, ["good", " "])


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_a_text_past_the_limit_is_refused_unless_truncated(family):
    model, tokenizer = tiny(family)
    text = "good " * 80
    count = len(tokenizer(text).input_ids)
    with pytest.raises(ValueError, match=f"{count} tokens.*{MAX_TOKENS}.*truncate"):
        explain_text(model, tokenizer, text)
    explanation = explain_text(model, tokenizer, text, truncate=True, unit="sentence")
    logits = own_logits(model, tokenizer, text, truncation=True, max_length=MAX_TOKENS)
    close(explanation.output, logits.max())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ""}, "empty"),
        ({"text": "\u200b"}, "no word"),
        ({"text": "caf\udce9"}, "UTF-8"),
        ({"text": b"good"}, "bytes"),
        ({"text": ["good", math.nan]}, "float"),
        ({"text_pair": ""}, "empty"),
        ({"text": ["a", "b"], "text_pair": "ab"}, "text_pair"),
        ({"target": "Happy"}, "'Negative', 'Neutral', 'Positive'"),
        ({"target": 3}, "0 to 2"),
        ({"target": 1, "against": "Neutral"}, "another class"),
        ({"unit": "words"}, "'word'"),
        ({"rule": "API"}, "'api'"),
        ({"baselines": "[MSK]"}, "not one token"),
        ({"baselines": 0.0}, r"torch.zeros\(16\)"),
        ({"feature_mask": None}, "unit="),
        ({"n_sample": 3}, "n_sample"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain_text(*tiny("bert"), **{"text": TEXT, **options})


def test_a_language_model_is_no_classifier():
    with pytest.raises(TypeError, match="LLMAttribution"):
        explain_text(*build("gpt2", transformers.AutoModelForCausalLM), TEXT)


def test_a_model_that_takes_no_embeddings_names_the_way_out():
    model, tokenizer = build("bart")
    for options in ({"estimator": "gradient"}, {"stride": 2}, {"baselines": torch.zeros(16)}):
        with pytest.raises(ValueError, match=r"estimator='difference'.*another token"):
            explain_text(model, tokenizer, TEXT, **options)
    found = explain_text(model, tokenizer, TEXT, estimator="difference", baselines="<mask>")
    close(found.output, own_logits(model, tokenizer, TEXT).max())


@pytest.mark.parametrize("family", ["bert", "gpt2-padded"])
def test_dropout_is_refused_until_it_is_off_or_seeded(family):
    model, tokenizer = build(family)
    with pytest.raises(ValueError, match=r"model\.eval\(\).*seed"):
        explain_text(model.train(), tokenizer, TEXT)
    with model.register_forward_pre_hook(lambda *_: torch.manual_seed(0) and None):
        seeded = explain_text(model, tokenizer, TEXT, perturbations_per_eval=1)
        close(seeded.output, own_logits(model, tokenizer, TEXT).max())
    assert explain_text(model.eval(), tokenizer, TEXT).estimator == "exact"


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_bfloat16_gives_the_values_of_the_same_weights_in_float32(family):
    model, tokenizer = build(family)
    half = explain_text(model.bfloat16(), tokenizer, TEXT)
    assert model.dtype == torch.bfloat16
    full = explain_text(model.float(), tokenizer, TEXT)
    close(half.values, full.values)
    assert half.probability == pytest.approx(full.probability, abs=1e-5)


def test_the_side_is_that_to_which_the_logit_moved():
    def explain(target, against, **options):
        return explain_text(*tiny("bert"), TEXT, target=target, against=against, **options)

    falls, rises = sorted(
        [explain(0, 2), explain(2, 0)], key=lambda e: e.output - e.baseline_output
    )
    assert (falls.direction.tolist(), rises.direction.tolist()) == ([-1], [1])
    close(falls.values, -rises.values)
    close(explain(falls.target, rises.target, direction="up").values, falls.solo + falls.positive)


def test_probability_follows_the_kind_of_problem():
    assert explain_text(*build("bert", id2label={0: "score"}), TEXT).probability is None
    explanation = explain_text(*build("bert", problem_type="multi_label_classification"), TEXT)
    assert explanation.probability == pytest.approx(explanation.output.sigmoid().item(), abs=1e-5)


def test_a_saved_explanation_keeps_its_text(tmp_path):
    explanation = explain_text(*tiny("bert"), TEXT, text_pair="café")
    explanation.save(tmp_path / "file")
    loaded = Explanation.load(tmp_path / "file")
    assert [loaded.texts[i][a:b] for i, a, b in loaded.spans.tolist()] == explanation.feature_names


@pytest.fixture(scope="module")
def sentiment():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(REAL_MODEL)
    return model, transformers.AutoTokenizer.from_pretrained(REAL_MODEL)


@pytest.mark.network
def test_api_restores_redundant_praise_on_a_real_model(sentiment):
    explanation = explain_text(*sentiment, "Great, wonderful film", backups=True)
    assert explanation.target_name == "POSITIVE"
    close(explanation.output, own_logits(*sentiment, "Great, wonderful film")[1])
    assert any({0, 2} <= set(group) for group in explanation.backup_groups[0])
    assert (explanation.values[0, [0, 2]] > 1.5 * explanation.shapley[0, [0, 2]]).all()


@pytest.mark.network
def test_not_and_bad_come_first_in_a_long_text(sentiment):
    text = (
        "the film runs for two hours and was shot in a small town in the north with a local cast "
        "and it is not bad at all"
    )
    explanation = explain_text(*sentiment, text, n_samples=2, seed=0)
    top = explanation.values[0].topk(2).indices
    assert {explanation.feature_names[i] for i in top} == {"not", "bad"}, explanation
