import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import torch
from captum.attr import visualization as captum_visualization
from hypothesis import given, settings
from hypothesis import strategies as st

import example_results
from captum_api import InteractionShapleySampling
from captum_api.text import explain_text
from captum_api.visualization import text_html, text_record
from tiny_text_models import build

AWKWARD = '<script>x</script>  a<!-- &lt; "$5" 👍 é\r\n好 رائع'
LABEL = "</title></body><img src=x>&amp;"


class Page(HTMLParser):
    """The tags of a page, and the text inside each element of a few kinds."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.open = set(), []
        self.texts = {"p": [], "strong": [], "bdi": [], "mark": [], "b": []}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag in self.texts:
            self.open.append(tag)
            self.texts[tag].append("")

    def handle_endtag(self, tag):
        if tag in self.texts:
            self.open.remove(tag)

    def handle_data(self, data):
        for tag in self.open:
            self.texts[tag][-1] += data


@pytest.fixture(scope="module")
def awkward():
    model, tokenizer = build("bert", id2label={0: LABEL, 1: "other"})
    return explain_text(model, tokenizer, AWKWARD, text_pair="<b>", target=0, unit="sentence")


def with_values(values):
    explanation = example_results.text("the film was not good".split())
    return replace(explanation, values=torch.tensor([values]), shapley=-torch.tensor([values]))


def test_text_and_labels_appear_literally_in_the_page_and_in_a_notebook(awkward):
    html = text_html(awkward)
    assert isinstance(html, str)
    for page in (Page(html), Page(html._repr_html_())):
        assert page.texts["p"] == [AWKWARD, "<b>"] * 2
        assert page.texts["bdi"] == [LABEL]
        assert page.texts["b"][1:] == ["API", "Shapley"]
        assert not page.tags & {"script", "img", "link"}


@settings(max_examples=10)
@given(st.text(max_size=8))
def test_any_text_appears_literally(text):
    explanation = example_results.text(["good", text, *"abc"])
    assert Page(text_html(explanation)).texts["p"] == [f"good {text} a b c"] * 2


def test_the_highest_values_of_each_map_are_marked():
    explanation = with_values([0.0, 1.0, -5.0, 2.0, 3.0])
    assert Page(text_html(explanation)).texts["strong"] == []
    assert Page(text_html(explanation, top=0.2)).texts["strong"] == ["good", "was"]
    assert Page(text_html(explanation, top=0.4)).texts["strong"] == ["not", "good", "the", "was"]


def test_colours_follow_sign_and_size():
    html = text_html(with_values([0.0, 1.0, -2.0, 0.0, 2.0]))
    colours = [tuple(map(int, c.split(","))) for c in re.findall(r"background:rgb\((.*?)\)", html)]
    white, half, against, _, full = colours[:5]
    assert white == (255, 255, 255)
    assert full[2] < half[2] < half[0] and against[0] < against[2]
    assert "nan" not in text_html(with_values([0.0] * 5))


def test_captum_shows_the_record_literally(awkward, monkeypatch):
    monkeypatch.setattr(captum_visualization, "display", lambda _: None)
    record = text_record(awkward, true_label="<i>")
    page = Page(captum_visualization.visualize_text([record], legend=False).data)
    assert [word.strip() for word in page.texts["mark"]] == awkward.feature_names
    assert page.texts["b"][0] == "<i>" and page.texts["b"][2] == LABEL
    assert record.word_attributions.abs().max() == 1


def test_bad_arguments(awkward):
    with pytest.raises(ValueError, match=r"0\.2"):
        text_html(awkward, top=20)
    with pytest.raises(TypeError, match="one result"):
        text_html([awkward])
    with pytest.raises(ValueError, match="no text"):
        text_html(InteractionShapleySampling(lambda x: x.sum(1)).explain(torch.ones(1, 2)))
