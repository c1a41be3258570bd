"""Chat messages and document objects, against prompts that are written out by hand."""

import copy
from types import SimpleNamespace as Document

import pytest
from torch.testing import assert_close

from captum_api.text import explain_answer
from tiny_language_models import plain_log_probabilities, tiny

TEMPLATE = "{% for m in messages %}{{ m.role }}|{{ m.content }}\n{% endfor %}assistant|\n\n"
SOURCES = ["good", "bad"]
HISTORY = [{"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "Hi"}]
ASKED = {"role": "user", "content": "why?"}
BEFORE, DEFAULT = "system|Be brief.\nassistant|Hi\n", "user|Context:\n\n{}Question: why?\nAnswer:\n"


def explain(question="why?", sources=SOURCES, template=TEMPLATE, **options):
    model, tokenizer = tiny("llama")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = template
    return explain_answer(model, tokenizer, question, sources, answer="ok", **options)


def joined(question, sources):
    return "".join(f"{source}\n\n" for source in sources) + question


def in_the_system_message(question, sources):
    return [{"role": "system", "content": joined("", sources)}, ASKED | {"content": question}]


@pytest.mark.parametrize(
    ("question", "prompt", "written"),
    [
        ([ASKED], None, DEFAULT),
        ([*HISTORY, ASKED], None, BEFORE + DEFAULT),
        ([ASKED | {"content": [{"type": "text", "text": "why?"}]}], None, DEFAULT),
        ([HISTORY[0] | {"role": "System "}, HISTORY[1], ASKED], None, BEFORE + DEFAULT),
        ([ASKED], joined, "user|{}why?\n"),
        ([*HISTORY, ASKED], joined, BEFORE + "user|{}why?\n"),
        ("why?", in_the_system_message, "system|{}\nuser|why?\n"),
        ([*HISTORY, ASKED], in_the_system_message, BEFORE + "system|{}\nuser|why?\n"),
    ],
)
def test_the_model_reads_the_chat(question, prompt, written):
    (model, tokenizer), before = tiny("llama"), copy.deepcopy(question)
    found = explain(question, prompt=prompt)
    for value, present in ((found.baseline_output, []), (found.output, SOURCES)):
        ids = tokenizer.encode(written.format(joined("", present)) + "assistant|\n")
        expected = plain_log_probabilities(model, ids, tokenizer.encode("ok")).sum()
        assert float(value) == pytest.approx(float(expected), abs=1e-4)
    assert found.question == "why?" and question == before


def test_one_message_needs_no_template():
    assert_close(explain([ASKED], template=None).values, explain(template=None).values)


def test_documents_are_read_and_titles_name_them():
    documents = [
        Document(page_content="good", metadata={"title": "Guide", "source": "/home/me/a.txt"}),
        Document(text="bad", metadata={}),
        Document(content="film", meta={"title": "Blog"}),
        {"text": "food", "title": "Menu", "score": 0.3},
        "so",
    ]
    found, expected = (
        explain(sources=iter(documents)),
        explain(sources=[*SOURCES, "film", "food", "so"]),
    )
    assert_close(found.values, expected.values)
    assert found.feature_names == ["Guide", "bad", "Blog", "Menu", "so"]
    assert found.texts == expected.texts
    assert explain(sources=dict(zip("ab", documents, strict=False))).feature_names == ["a", "b"]
    assert explain(sources=documents[0]).texts == ["good"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"question": []}, "empty list"),
        ({"question": ASKED}, "a str or a list of chat messages"),
        ({"question": ["why?"]}, "message 1, is 'why\\?'. A message is a dict"),
        ({"question": [ASKED, {"role": "user"}]}, "message 2"),
        ({"question": [ASKED, HISTORY[1]]}, "the role 'assistant'"),
        ({"question": [ASKED | {"content": " "}]}, "The question is empty"),
        ({"question": [ASKED | {"content": [{"type": "image_url"}]}]}, "part that is no text"),
        ({"question": [*HISTORY, ASKED], "template": None}, "no chat template"),
        ({"prompt": in_the_system_message, "template": None}, "no chat template"),
        ({"template": "{{ raise_exception('No system role') }}"}, "refuses.*No system role"),
        ({"sources": [{"body": "a"}]}, r"sources\[0\] must be.*It is {'body': 'a'}"),
        ({"sources": [Document(content=None)]}, r"sources\[0\] must be"),
        ({"sources": [{"text": " "}]}, r"sources\[0\] is empty"),
        ({"sources": {"title": "a", "text": "b"}}, "one document, or two named texts"),
    ],
)
def test_bad_chats_and_documents(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain(**options)
