"""Texts and text models off the beaten path."""

import warnings

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from captum_api.text import explain_parts, explain_text
from captum_api.text._units import encode
from naive import close
from tiny_text_models import build, own_logits, tiny, tokenizer_of

pytestmark = pytest.mark.filterwarnings("ignore:With every word absent")


@given(st.text(" \t\r\n\xa0", max_size=4), st.sampled_from(["bert", "roberta"]))
def test_blanks_at_the_end_change_no_sentence(blanks, family):
    def sentences(text):
        return encode(tokenizer_of(family), [text + blanks], "sentence", 64, truncate=False).names

    assert sentences("One. Two. Three") == ["One.", "Two.", "Three"]
    assert sentences("One two") == ["One two"]


def test_no_advice_leads_to_a_random_head():
    with pytest.raises(TypeError, match="would be random") as error:
        explain_text(
            *build("bert", transformers.AutoModelForQuestionAnswering, id2label={0: "a", 1: "b"}),
            "good film",
        )
    assert "AutoModel" not in str(error.value)


def test_a_word_in_both_texts_has_two_names():
    found = explain_text(*tiny("bert"), "good film", text_pair="bad film")
    assert found.feature_names == ["good", "film (text 1)", "bad", "film (text 2)"]


@pytest.mark.parametrize(("start", "warns"), [(6.9, True), (2.0, False), (-6.9, False)])
def test_a_baseline_that_holds_most_of_the_output_warns(start, warns):
    model, tokenizer = build("bert", id2label={0: "score"})
    low, high = (own_logits(model, tokenizer, text) for text in ("[MASK] [MASK]", "good film"))
    scale, head = (9.8 - start) / (high - low), model.classifier
    head.weight.data, head.bias.data = scale * head.weight, scale * (head.bias - low) + start
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        close(explain_text(model, tokenizer, "good film").baseline_output, [start], 1e-3)
    assert any("baseline holds most" in str(warning.message) for warning in caught) == warns


def t5():
    sizes = {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1, "decoder_start_token_id": 1}
    tokenizer = tokenizer_of("bart")
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        d_model=16,
        num_layers=1,
        num_heads=2,
        pad_token_id=1,
        eos_token_id=2,
        **sizes,
    )
    return transformers.T5ForSequenceClassification(config).eval(), tokenizer


def longformer():
    tokenizer = tokenizer_of("roberta")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LongformerConfig(
        attention_window=4, vocab_size=len(tokenizer), intermediate_size=16, **sizes
    )
    return transformers.LongformerForSequenceClassification(config).eval(), tokenizer


def reformer(layer="local", **options):
    tokenizer = tokenizer_of("gpt2-padded")
    sizes = {"hidden_size": 16, "attention_head_size": 8, "num_attention_heads": 2}
    config = transformers.ReformerConfig(
        vocab_size=len(tokenizer),
        attn_layers=[layer],
        axial_pos_embds=False,
        pad_token_id=1,
        lsh_attn_chunk_length=4,
        num_buckets=4,
        initializer_range=0.3,
        **sizes | options,
    )
    return transformers.ReformerForSequenceClassification(config).eval(), tokenizer


def int8():
    quantization = pytest.importorskip("torch.ao.quantization")
    kinds = {
        torch.nn.Linear: quantization.default_dynamic_qconfig,
        torch.nn.Embedding: quantization.float_qparams_weight_only_qconfig,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return quantization.quantize_dynamic(tiny("bert")[0], kinds), tokenizer_of("bert")


@pytest.mark.parametrize(
    ("make", "baseline"),
    [
        (t5, "<pad>"),
        (longformer, None),
        (lambda: build("bart"), None),
        (lambda: tiny("bert"), torch.zeros(16)),
        (reformer, None),
        (int8, None),
    ],
)
def test_a_long_text_takes_no_gradient(make, baseline):
    (model, tokenizer), text, modes = make(), " good" * 26, set()
    with model.register_forward_pre_hook(lambda *_: modes.add(torch.is_grad_enabled())):
        found = explain_text(model, tokenizer, text, baselines=baseline, n_samples=1)
    assert modes == {False}
    close(found.output, [own_logits(model, tokenizer, text).max()])
    close(found.shapley.sum(1), found.output - found.baseline_output)


def test_a_reformer_that_hashes_at_random_is_refused_until_it_has_a_seed():
    text = "good good. bad film. not bad."
    with pytest.raises(ValueError, match="random on purpose"):
        explain_text(*reformer("lsh"), text, unit="sentence")
    seeded = reformer("lsh", hash_seed=0)
    close(explain_text(*seeded, text, unit="sentence").output, [own_logits(*seeded, text).max()])


def test_a_tokenizer_without_offsets_leads_to_explain_parts():
    model, tokenizer = build("bert", vocab_size=300)[0], transformers.ByT5Tokenizer(extra_ids=0)
    with pytest.raises(TypeError, match="explain_parts"):
        explain_text(model, tokenizer, "good film")
    found = explain_parts(lambda ts: [own_logits(model, tokenizer, t)[0] for t in ts], "good film")
    close(found.output, own_logits(model, tokenizer, "good film")[:1])


def test_a_tokenizer_with_no_stand_in_takes_the_token_that_is_chosen():
    model, plain = tiny("gpt2")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=plain.backend_tokenizer)
    with pytest.raises(ValueError, match="baselines="):
        explain_text(model, tokenizer, "a good")
    found = explain_text(model, tokenizer, "a good", baselines="_", target=0)
    close(found.baseline_output, own_logits(model, tokenizer, "__")[:1])
