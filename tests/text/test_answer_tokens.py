"""The tokens that are scored, against `generate` and `apply_chat_template`."""

import copy
import string

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from torch.testing import assert_close

from captum_api import Explanation
from captum_api.text import explain_answer
from tiny_language_models import build, plain_log_probabilities, tiny
from tiny_text_models import tokenizer_of

pytestmark = pytest.mark.filterwarnings("ignore:The model gives this answer with no source")
SOURCES = ["good", "food"]
MESSAGE = "Context:\n\ngood\n\nfood\n\nQuestion: why?\nAnswer:"
TURNS = "{% for m in messages %}{{ m.role }}|{{ m.content }}|end\n{% endfor %}"
CHAT = TURNS + "{% if add_generation_prompt %}assistant|\n{% endif %}"


def pieces(template=None, ends="<s> $A"):
    """A tokenizer like Llama 2's, which puts a blank before each text and spells out odd bytes."""
    merges = [("▁", "P"), ("▁", "Q")]
    tokens = ["<s>", "<pad>", "</s>", "▁", *string.ascii_letters, *string.punctuation]
    tokens += [*map("".join, merges), *(f"<0x{byte:02X}>" for byte in "\né日".encode())]
    backend = Tokenizer(
        models.BPE({t: i for i, t in enumerate(tokens)}, merges, byte_fallback=True)
    )
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    backend.post_processor = processors.TemplateProcessing(ends, None, [("<s>", 0), ("</s>", 2)])
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=template, **special
    )


def taught(tokenizer, *chains):
    """A Llama whose next token is the one that follows in a chain, and else the end token."""
    model, _ = build("llama", tokenizer)
    bonus = torch.zeros(len(tokenizer), len(tokenizer))
    bonus[:, 2] = 7
    for chain in chains:
        ids = tokenizer.convert_tokens_to_ids(list(chain))
        bonus[ids[:-1], 2], bonus[ids[:-1], ids[1:]] = 0, 10
    read = []
    model.get_input_embeddings().register_forward_hook(lambda _, args, out: read.append(args[0]))
    model.lm_head.weight.data *= 0.3

    def teach(_, args, kwargs, output):
        kept = kwargs.get("logits_to_keep", 0)
        output.logits += bonus[read.pop()[:, slice(-kept, None) if isinstance(kept, int) else kept]]

    model.register_forward_hook(teach, with_kwargs=True)
    return model, tokenizer


def generated(model, prompt, **options):
    """The log probabilities that `generate` gives its tokens, before any penalty."""
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    ids = torch.tensor([prompt])
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    tokens = output.sequences[0, -len(output.logits) :]
    return torch.cat(output.logits).log_softmax(1)[range(len(tokens)), tokens]


def chat_ids(tokenizer, message=MESSAGE, **options):
    chat = [{"role": "user", "content": message}]
    options |= {"add_generation_prompt": True, "return_dict": True}
    return tokenizer.apply_chat_template(chat, **options)["input_ids"]


def explain(model, tokenizer, **options):
    return explain_answer(model, tokenizer, "why?", SOURCES, **options)


def close(actual, expected):
    assert_close(actual.flatten(), torch.as_tensor(expected).flatten(), atol=1e-4, rtol=1e-4)


def score(model, tokenizer, prompt, tokens):
    ids = tokenizer.convert_tokens_to_ids(list(tokens))
    return plain_log_probabilities(model, prompt, ids).sum()


def test_an_answer_that_starts_with_no_blank_gets_none():
    model, tokenizer = taught(pieces(CHAT), ["<0x0A>", *"Paris"])
    expected = generated(model, chat_ids(tokenizer), max_new_tokens=9)[:-1].sum()
    own, given = explain(model, tokenizer), explain(model, tokenizer, answer="Paris")
    assert (own.answer, own.decoding, given.decoding) == ("Paris", "greedy", None)
    close(own.output, expected)
    close(given.values, own.values)


def test_a_span_of_the_models_own_answer_has_every_byte_of_its_characters():
    chain = [":", "▁Q", *(f"<0x{byte:02X}>" for byte in "é日".encode()), "▁P", "!"]
    model, tokenizer = taught(pieces(), chain)
    e = explain(model, tokenizer, spans=["Q", "é", "日", "P!"])
    by_token = generated(model, tokenizer(MESSAGE).input_ids, max_new_tokens=12)
    assert e.answer == "Qé日 P!"
    close(e.output, [part.sum() for part in by_token[:-1].split([1, 2, 3, 2])])


@pytest.mark.parametrize("tokens", [["▁Q", "u"], ["Q", "u"], ["Ġ", "Q", "u"]])
def test_the_model_says_whether_a_blank_comes_before_a_given_answer(tokens):
    model, tokenizer = taught(tokenizer_of("gpt2") if "Ġ" in tokens else pieces(), [":", *tokens])
    expected = score(model, tokenizer, tokenizer(MESSAGE).input_ids, tokens)
    close(explain(model, tokenizer, answer="Qu").output, expected)
    close(explain(model, tokenizer, answer="Qu", spans=["Q", "u"]).output.sum(), expected)
    if len(tokens[0]) == 2:
        close(explain(model, tokenizer, answer=" Qu").output, expected)


@pytest.mark.parametrize("is_rendered", [False, True])
@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
@pytest.mark.parametrize("ends", ["$A", "<s> $A", "<s> $A </s>"])
def test_a_chat_has_the_templates_own_ids(ends, start, is_rendered):
    model, tokenizer = build("llama", pieces(start + CHAT, ends))

    def rendered(question, sources):
        chat = [{"role": "user", "content": " ".join(sources)}]
        return tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)

    e = explain(model, tokenizer, answer="ok", prompt=rendered if is_rendered else None)
    prompt = chat_ids(tokenizer, "good food" if is_rendered else MESSAGE)
    close(e.output, score(model, tokenizer, prompt, "ok"))


@pytest.mark.parametrize("template", [None, CHAT])
@pytest.mark.parametrize("typed", ["", "<s>"])
def test_a_plain_prompt_has_one_start_token_and_no_end_token(typed, template):
    model, tokenizer = build("llama", pieces(template, "<s> $A </s>"))
    e = explain(model, tokenizer, answer="ok", prompt=lambda q, s: f"{typed}{' '.join(s)}?\n")
    close(e.output, score(model, tokenizer, tokenizer("good food?\n").input_ids[:-1], "ok"))


@pytest.mark.filterwarnings("ignore:The model had not finished")
@pytest.mark.parametrize("forced", [None, 0, 40])
def test_an_encoder_decoders_forced_token_is_read_and_not_scored(forced):
    model, tokenizer = build("bart")
    model.generation_config.update(forced_bos_token_id=forced, forced_eos_token_id=None)
    model.generation_config.suppress_tokens = [i for i in range(len(tokenizer)) if not 70 < i < 90]
    if forced is not None:
        model.generation_config.suppress_tokens.remove(forced)
    prompt = tokenizer(MESSAGE).input_ids
    by_token = generated(model, prompt, max_new_tokens=4)
    e = explain(model, tokenizer, max_new_tokens=4)
    assert len(e.answer) == 3 + (forced is None)
    close(e.output, by_token[forced is not None :].sum())
    close(explain(model, tokenizer, answer=e.answer).values, e.values)


@pytest.mark.parametrize("family", ["Nllb", "MBart"])
def test_the_tokenizers_target_language_opens_the_answer(family):
    class Multilingual(transformers.PreTrainedTokenizerFast):
        tgt_lang = "<mask>"  # Its id is 3.

        def _switch_to_target_mode(self):
            labels = "<mask> $A </s>" if family == "Nllb" else "$A </s> <mask>"
            special = [("<mask>", 3), ("</s>", 2)]
            self._tokenizer.post_processor = processors.TemplateProcessing(labels, None, special)

        def _switch_to_input_mode(self):
            self._tokenizer.post_processor = plain.backend_tokenizer.post_processor

    model, plain = build("bart")
    backend = copy.deepcopy(plain.backend_tokenizer)
    tokenizer = Multilingual(tokenizer_object=backend, eos_token="</s>", pad_token="<pad>")
    config = model.generation_config
    config.forced_bos_token_id = None
    config.decoder_start_token_id = 2 if family == "Nllb" else None
    e = explain(model, tokenizer, answer="ok")
    setattr(config, "forced_bos_token_id" if family == "Nllb" else "decoder_start_token_id", 3)
    close(e.output, score(model, plain, plain(MESSAGE).input_ids, "ok"))


def test_the_result_says_which_decoding_ran(tmp_path):
    model, tokenizer = taught(pieces(), ":xz")
    model.generation_config.update(repetition_penalty=1.1, min_new_tokens=3, do_sample=True)
    e = explain(model, tokenizer)
    assert e.decoding == "greedy, min_new_tokens=3, repetition_penalty=1.1"
    assert e.decoding in repr(e)
    close(e.output, generated(model, tokenizer(MESSAGE).input_ids, max_new_tokens=20)[:-1].sum())
    e.save(tmp_path / "e")
    assert Explanation.load(tmp_path / "e").decoding == e.decoding


def test_only_an_answer_that_is_cut_off_warns(recwarn):
    model, tokenizer = taught(pieces(), ":Paris")
    model.generation_config.forced_eos_token_id = 2
    assert explain(model, tokenizer, max_new_tokens=6).answer == "Paris"
    assert not any("max_new_tokens" in str(warning.message) for warning in recwarn)
    with pytest.warns(UserWarning, match="Raise max_new_tokens"):
        e = explain(model, tokenizer, max_new_tokens=3)
    assert (e.answer, e.decoding) == ("Par", "greedy, cut off after 3 tokens")


def thinker(template):
    """It thinks "hm" after <think>, and answers "ok" after </think> and any blank lines."""
    tokenizer = copy.deepcopy(tokenizer_of("gpt2"))
    tokenizer.add_tokens(["<think>", "</think>", "\n\n", "<final>"])
    tokenizer.chat_template = TURNS + "{% if add_generation_prompt %}" + template + "{% endif %}"
    thought = ["|", "<think>", "h", "m", "</think>", "\n\n", "o", "k"]
    return taught(tokenizer, thought, ["<final>", "o"])


@pytest.mark.parametrize("answer", [None, "ok"])
@pytest.mark.parametrize(
    ("template", "added"),
    [
        ("assistant|<think>", "\n</think>\n\n"),
        ("assistant|<think>{% if enable_thinking is false %}</think>\n\n{% endif %}", ""),
    ],
)
def test_a_thought_that_the_template_opens_stays_empty(template, added, answer):
    model, tokenizer = thinker(template)
    e = explain(model, tokenizer, answer=answer, max_new_tokens=3)
    prompt = chat_ids(tokenizer, enable_thinking=False) + tokenizer(added).input_ids
    assert e.answer == "ok"
    close(e.output, score(model, tokenizer, prompt, "ok"))


def test_the_markup_of_a_finished_chat_leads_to_the_answer():
    model, tokenizer = thinker("assistant|")
    marked = "{{ '<final>' if m.role == 'assistant' }}{{ m.content }}"
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ m.content }}", marked)
    prompt = chat_ids(tokenizer) + tokenizer("<final>").input_ids
    close(explain(model, tokenizer).output, score(model, tokenizer, prompt, "ok"))


@pytest.mark.parametrize(
    ("template", "options"),
    [
        ("assistant|", {}),
        ("assistant|<think>", {"chat_template_kwargs": {"enable_thinking": True}}),
    ],
)
def test_a_thought_that_is_written_is_not_the_answer(template, options):
    model, tokenizer = thinker(template)
    with pytest.raises(ValueError, match="raise max_new_tokens"):
        explain(model, tokenizer, max_new_tokens=2, **options)
    e = explain(model, tokenizer, max_new_tokens=9, **options)
    assert e.answer == "ok" and "after a thought" in e.decoding
    close(e.output, generated(model, chat_ids(tokenizer), max_new_tokens=9)[-3:-1].sum())


def test_the_template_gets_its_options():
    model, tokenizer = build("llama", pieces("{{ mood }}" + CHAT))
    e = explain(model, tokenizer, answer="ok", chat_template_kwargs={"mood": "glad"})
    close(e.output, score(model, tokenizer, chat_ids(tokenizer, mood="glad"), "ok"))


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_tokens_that_an_adapter_puts_in_front_move_nothing(name):
    (model, tokenizer), (tuned, _) = tiny(name), build(name)

    def put_in_front(_, args, kwargs):  # As PEFT's prompt tuning does.
        ids, mask = kwargs["input_ids"], kwargs["attention_mask"]
        front = torch.full((len(ids), 3), 50)
        more = {"attention_mask": torch.cat([front * 0 + 1, mask], 1)}
        return args, kwargs | more | {"input_ids": torch.cat([front, ids], 1)}

    tuned.register_forward_pre_hook(put_in_front, with_kwargs=True)

    def after(front):
        return {"answer": "ok", "prompt": lambda q, s: f"{front}{' '.join(s)}\n"}

    expected = explain(model, tokenizer, **after(tokenizer.decode([50] * 3)))
    close(explain(tuned, tokenizer, **after("")).values, expected.values)


@pytest.mark.parametrize("name", ["longrope", "floor-scale"])
def test_bfloat16_gives_the_values_of_plain_passes_in_float32(name):
    model, tokenizer = build(name)
    sources, ids = ["one", "two", "three", "four"], tokenizer("ok").input_ids
    options = {"answer": "ok", "prompt": lambda q, s: " ".join(s) + "?\n"}
    half = explain_answer(model.bfloat16(), tokenizer, "", sources, **options)
    assert model.dtype == torch.bfloat16
    prompts = tokenizer(["?\n", *(source + "?\n" for source in sources)]).input_ids
    v = torch.stack([plain_log_probabilities(model.float(), p, ids).sum() for p in prompts])
    close(half.solo, v[1:] - v[0])


def test_without_offsets_the_models_own_answer_has_spans():
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    model, _ = build("t5", tokenizer)
    with pytest.raises(TypeError, match="Leave out the answer"):
        explain(model, tokenizer, answer="ok", spans="sentences")
    assert explain(model, tokenizer, answer="ok").values.shape == (1, 2)
    model.generation_config.suppress_tokens = [i for i in range(len(tokenizer)) if not 99 < i < 120]
    with pytest.warns(UserWarning, match="not finished"):
        e = explain(model, tokenizer, spans="sentences", max_new_tokens=3)
    close(e.output, generated(model, tokenizer(MESSAGE).input_ids, max_new_tokens=3).sum())


def test_a_model_that_writes_nothing_takes_a_given_answer():
    model, tokenizer = taught(pieces())
    with pytest.raises(ValueError, match=r"Pass an answer or another prompt\.$"):
        explain(model, tokenizer)
    assert explain(model, tokenizer, answer="ok").answer == "ok"


@pytest.mark.parametrize("name", ["xlnet", "cpmant", "bert"])
def test_a_model_that_sees_later_tokens_is_refused(name):
    with pytest.raises(TypeError, match="would see the answer"):
        explain(*build(name))


def test_a_masked_model_that_was_made_a_decoder_is_accepted():
    model, tokenizer = build("bert", is_decoder=True)
    expected = score(model, tokenizer, tokenizer(MESSAGE).input_ids, "Ġok")
    close(explain(model, tokenizer, answer=" ok").output, expected)


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_dropout_is_refused_until_it_is_off(name):
    model, tokenizer = build(name)
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        explain(model.train(), tokenizer, answer="ok")
    assert explain(model.eval(), tokenizer, answer="ok").values.isfinite().all()


def test_training_mode_without_dropout_changes_nothing():
    model, tokenizer = build("llama")
    expected = explain(model, tokenizer, answer="ok").values
    close(explain(model.train(), tokenizer, answer="ok").values, expected)


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "kind"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM"), ("google/flan-t5-small", "Seq2SeqLM")],
)
def test_a_real_models_output_is_what_generate_gave(name, kind):
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    question, source = "Where was Ada born?", "Ada was born in Quillton."
    message = f"Context:\n\n{source}\n\nQuestion: {question}\nAnswer:"
    prompt = chat_ids(tokenizer, message) if kind == "CausalLM" else tokenizer(message).input_ids
    own = explain_answer(model, tokenizer, question, [source])
    assert "Quillton" in own.answer and own.decoding == "greedy"
    close(own.output, generated(model, prompt, max_new_tokens=30)[:-1].sum())
    given = explain_answer(model, tokenizer, question, [source], answer=own.answer)
    close(given.values, own.values)
