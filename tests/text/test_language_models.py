import pytest
import torch
import transformers
from captum.attr import LLMAttribution, ShapleyValues, TextTemplateInput, TextTokenInput
from torch.testing import assert_close

from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling
from tiny_text_models import build

INPUTS = {
    "template": lambda tokenizer: TextTemplateInput("a {} {} {}:", ["not", "good", "film"]),
    "tokens": lambda tokenizer: TextTokenInput("a good!", tokenizer),
}


@pytest.mark.parametrize("options", [{"use_cached_outputs": False}, {"forward_in_tokens": False}])
@pytest.mark.parametrize("kind", INPUTS)
def test_per_token_results_against_captums_exact_values(kind, options):
    model, tokenizer = build("gpt2", transformers.AutoModelForCausalLM)
    exact, shapley, api = (
        LLMAttribution(method(model), tokenizer).attribute(
            INPUTS[kind](tokenizer), target="ok", **options
        )
        for method in (ShapleyValues, InteractionShapleySampling, AggregatedPositiveInteractions)
    )
    assert_close(shapley.seq_attr, exact.seq_attr, atol=1e-4, rtol=1e-4)
    assert_close(shapley.token_attr, exact.token_attr, atol=1e-4, rtol=1e-4)
    assert api.token_attr.shape == (2, 3)
    assert (api.token_attr >= shapley.token_attr - 1e-4).all()
    assert (api.token_attr > shapley.token_attr + 1e-2).any()


@pytest.fixture(scope="module")
def distilgpt2():
    name = "distilbert/distilgpt2"
    return (
        transformers.AutoModelForCausalLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )


@pytest.mark.network
def test_shapley_halves_a_fact_stated_twice_and_api_does_not(distilgpt2):
    model, tokenizer = distilgpt2
    facts = ["The password is marmalade. ", "Remember that the password is marmalade. "]

    def credit(method, stated):
        prompt = TextTemplateInput("{}" * len(stated) + "Enter the password:", stated)
        llm = LLMAttribution(method(model), tokenizer)
        return llm.attribute(prompt, target=" marmalade", forward_in_tokens=False).seq_attr

    alone = torch.cat([credit(InteractionShapleySampling, [fact]) for fact in facts])
    assert (alone > 3).all()
    assert_close(credit(InteractionShapleySampling, facts), alone / 2, rtol=0.15, atol=0)
    assert_close(credit(AggregatedPositiveInteractions, facts), alone, rtol=0.01, atol=0)


@pytest.mark.network
def test_sampled_tokens_of_a_real_model_add_up(distilgpt2):
    model, tokenizer = distilgpt2
    llm = LLMAttribution(InteractionShapleySampling(model), tokenizer)
    prompt = TextTokenInput("I flew to New", tokenizer, baselines="_")
    result = llm.attribute(prompt, target=" York City", n_samples=2, forward_in_tokens=False)

    @torch.no_grad()
    def log_probabilities(ids):
        target = tokenizer.encode(" York City")
        return model(torch.tensor([ids + target])).logits[0, 3:5].log_softmax(1)[[0, 1], target]

    gains = log_probabilities(tokenizer.encode("I flew to New"))
    gains -= log_probabilities(tokenizer.encode("_") * 4)
    assert_close(result.token_attr.sum(1), gains, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{}, {"_inspect_forward": lambda *_: None}])
def test_captum_s_cache_changes_no_value(options):
    model, tokenizer = build("gpt2", transformers.AutoModelForCausalLM)
    prompt = INPUTS["template"](tokenizer)
    llm = LLMAttribution(InteractionShapleySampling(model), tokenizer)
    right = LLMAttribution(ShapleyValues(model), tokenizer).attribute(
        prompt, target="ok", use_cached_outputs=False
    )
    found = llm.attribute(prompt, target="ok", **options)
    assert_close(found.token_attr, right.token_attr, atol=1e-4, rtol=1e-4)


def test_a_prompt_passed_straight_to_attribute_names_the_wrapper():
    model, tokenizer = build("gpt2", transformers.AutoModelForCausalLM)
    with pytest.raises(TypeError, match="LLMAttribution"):
        InteractionShapleySampling(model).attribute(INPUTS["tokens"](tokenizer))
