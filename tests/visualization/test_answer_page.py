import shutil
from pathlib import Path

import pytest

import example_results
from captum_api.visualization import answer_html
from example_results import ANSWER, MARKUP, TEXTS


def explanation(**about):
    return example_results.answer(about=about)


@pytest.fixture(scope="module")
def page():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("google-chrome")
        if not Path(program := program or playwright.chromium.executable_path).exists():
            pytest.skip("needs Chromium or Chrome, or `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program).new_page()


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
    page.get_by_text("By Marta.").click()
    assert shown(page, ".needed") == [MARKUP] and shown(page, ".copies") == []
    red, _, blue = colour(page, ".needed")
    assert red > blue and colour(page, ".unused") == [255] * 3
    page.keyboard.press("ArrowLeft")
    assert shown(page, ".against") == [TEXTS[3]]


def test_screened_sources_are_folded_away(page):
    page.set_content(answer_html(explanation()))
    assert shown(page, "details") == []
    page.get_by_text("1 screened out").first.click()
    assert shown(page, "details") == [TEXTS[4]]


def test_everything_typed_stays_text(page):
    page.set_content(answer_html(explanation()))
    assert page.title() == "Sources of an answer"
    assert page.locator("img, script, i, .head b b").count() == 0
    assert page.locator(".answer").text_content() == ANSWER


@pytest.mark.parametrize("width", [360, 1200])
def test_long_words_fit_the_window(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(answer_html(explanation(texts=["x" * 500, *TEXTS[1:]])))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    answer, sources = (page.locator(part).bounding_box() for part in (".side", ".panels"))
    assert (answer["x"] < sources["x"]) == (width > 1000)


def test_two_pages_in_one_notebook_choose_apart(page):
    page.set_content(answer_html(explanation())._repr_html_() * 2)
    page.get_by_text("By Marta.").last.click()
    assert len(shown(page, ".copies")) == 2 and len(shown(page, ".needed")) == 1


def test_spans_that_overlap_can_each_be_chosen(page):
    page.set_content(answer_html(explanation(answer_spans=[(0, 25), (19, 24)])))
    assert page.locator("label").all_text_contents() == [ANSWER, "Marta"]


def test_without_roles_the_sources_are_ranked():
    html = answer_html(explanation(roles=None, copies=None))
    assert html.index(TEXTS[0]) < html.index(TEXTS[2]) < html.index(TEXTS[3])


def test_the_page_says_how_the_model_wrote_its_answer():
    assert "Decoding: greedy." in answer_html(explanation(decoding="greedy"))
    assert "Decoding" not in answer_html(explanation())


def test_another_explanation_is_refused():
    with pytest.raises(ValueError, match="explain_answer"):
        answer_html(example_results.text())
