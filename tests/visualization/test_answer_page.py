from dataclasses import replace
from pathlib import Path

import pytest

import example_results
from captum_api import Explanation
from captum_api.explanation import Evidence
from captum_api.explanation.subjects import Sentence
from captum_api.visualization import answer_html
from example_results import ANSWER, MARKUP, TEXTS


def explanation(**about):
    return example_results.answer(about=about)


def shown(page, section):
    return page.locator(f"{section} .source .words").filter(visible=True).all_text_contents()


def colour(page, section):
    card = page.locator(f"{section} .source").filter(visible=True).first
    return card.evaluate("e => getComputedStyle(e).backgroundColor.match(/\\d+/g).map(Number)")


def test_choosing_a_sentence_lights_up_its_sources(page):
    page.set_content(answer_html(explanation()))
    assert shown(page, ".copies") == [TEXTS[0], TEXTS[2]] and shown(page, ".needed") == []
    red, _, blue = colour(page, ".against")
    assert shown(page, ".against") == [TEXTS[3]] and blue > red
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert shown(page, ".needed") == [MARKUP] and shown(page, ".copies") == []
    red, _, blue = colour(page, ".needed")
    assert red > blue and colour(page, ".little-effect") == [255] * 3
    page.locator("label").first.click()
    assert shown(page, ".against") == [TEXTS[3]]


def findings(page):
    return page.locator("label .finding").all_text_contents()


def test_the_page_leads_with_a_verdict_and_a_sentence_for_each_part(page):
    page.set_content(
        answer_html(explanation(warnings=["Cut off."]), warnings=["Cut off.", "Slow."])
    )
    assert page.locator(".warning").all_text_contents() == ["Cut off.", "Slow."]
    assert findings(page) == [
        "The model relies on “a.txt” and “Source 3”, which stand in for one another; "
        "“Source 4” makes it less likely.",
        "The model relies on “<b>”.",
    ]
    text = page.locator("form").inner_text()
    assert text.index("Supported") < text.index("Question") < text.index("<u>tiny</u>")
    assert "not what is true" in text and "backed up" not in page.content().lower()


@pytest.mark.parametrize("verdict", ["unsupported", "from memory"])
@pytest.mark.parametrize("roles", [{}, {"roles": None, "copies": None}])
def test_a_part_without_support_lights_up_no_source(page, verdict, roles):
    page.set_content(answer_html(explanation(support=[verdict, "supported"], **roles)))
    cards = page.locator(".source").filter(visible=True)
    shades = cards.evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert shades == ["rgb(255, 255, 255)"] * 4 and "a.txt" not in findings(page)[0]
    assert page.locator("label .badge").all_text_contents() == [verdict.capitalize(), "Supported"]


def test_an_unsupported_sentence_inside_a_supported_part_is_named():
    sentences = [Sentence(0, 15, "supported", 3), Sentence(16, 25, "unsupported", 0)]
    html = answer_html(explanation(answer_spans=[(0, 25), (0, 2)], sentences=sentences))
    assert html.count("but no source supports “By Marta.”") == 1


def test_a_source_is_never_against_and_also_necessary(page):
    sets = Evidence([(0,), (2,), (0, 1), (1, 2)], [(3,)], complete=False, share=0.8)
    page.set_content(answer_html(replace(explanation(), evidence=[[sets, sets]])))
    assert shown(page, ".mixed") == [TEXTS[3]] and shown(page, "div.against") == []
    assert "less likely" not in findings(page)[0]
    assert page.locator("li").filter(visible=True).count() == 0
    page.get_by_text("Sets of sources").first.click()
    assert "Further sets found: 1. The search may" in page.locator(".sufficient").first.inner_text()


def test_sets_of_sources_that_lower_the_probability_say_so():
    found = example_results.answer(evidence=True)
    fallen = replace(found, baseline_output=found.output + 1)
    assert "80% of the rise" in answer_html(found) and "rise" not in answer_html(fallen)
    assert "not count as support" not in answer_html(found)
    invented = example_results.answer(about={"support": ["unsupported"] * 2}, evidence=True)
    assert answer_html(invented).count("not count as support") == 2


def test_a_file_of_the_last_release_has_no_verdict(page):
    path = Path(__file__).parents[1] / "fixtures/subjects_v2/answer.safetensors"
    page.set_content(answer_html(Explanation.load(path)))
    assert set(page.locator(".badge").all_text_contents()) == {"No verdict"}
    assert all("only compared with each other" in sentence for sentence in findings(page))


def test_screened_sources_are_folded_away(page):
    page.set_content(answer_html(explanation()))
    assert shown(page, "details") == []
    page.get_by_text("1 screened out").first.click()
    assert shown(page, "details") == [TEXTS[4]]


def test_everything_typed_stays_text(page):
    page.set_content(answer_html(explanation()))
    assert page.title() == "Sources of an answer"
    assert page.locator("img, script, i, u, .head b b").count() == 0
    assert " ".join(page.locator("label .words").all_text_contents()) == ANSWER


@pytest.mark.parametrize("width", [360, 1200])
def test_long_words_fit_the_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(answer_html(explanation(texts=["x" * 500, *TEXTS[1:]])))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    answer, sources = (page.locator(part).bounding_box() for part in (".side", ".panels"))
    assert (answer["x"] < sources["x"]) == (width > 1000)


def test_two_pages_in_one_notebook_choose_apart(page):
    page.set_content(answer_html(explanation())._repr_html_() * 2)
    page.locator("label").last.click()
    assert len(shown(page, ".copies")) == 2 and len(shown(page, ".needed")) == 1


def test_spans_that_overlap_can_each_be_chosen(page):
    page.set_content(answer_html(explanation(answer_spans=[(0, 25), (19, 24)])))
    assert page.locator("label .words").all_text_contents() == [ANSWER, "Marta"]


def test_without_roles_the_sources_are_ranked():
    html = answer_html(explanation(roles=None, copies=None))
    assert "“a.txt” helps most by itself" in html
    assert html.index(TEXTS[0]) < html.index(TEXTS[2]) < html.index(TEXTS[3])


def test_the_page_says_how_the_model_wrote_its_answer():
    assert "Decoding: greedy." in answer_html(explanation(decoding="greedy"))
    assert "Decoding" not in answer_html(explanation())


def test_another_explanation_is_refused():
    with pytest.raises(ValueError, match="explain_answer"):
        answer_html(example_results.text())
