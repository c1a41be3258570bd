"""`plot()` and the notebook's view, for every subject."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from matplotlib.text import Text

import example_results as results
from captum_api import Explanation
from captum_api.causal import CausalGraph
from captum_api.explanation import subjects
from captum_api.visualization import plot_backups, plot_bars, plot_graph, text_html

FIXTURES = Path(__file__).parents[1] / "fixtures"
SUBJECTS = [results.plain, results.table, results.text, results.photograph]
# Typesetting that fails, markup, Hebrew, a letter that no font has, a turn of direction, length.
AWKWARD = [r"$\bad{$", "<img src=x>", "שלום", "\u0378\u202e", "long " * 60]


def words_in(figure):
    """All that the figure says, on one line."""
    shown = (label.get_text() for label in figure.findobj(Text) if label.get_visible())
    return " ".join(" ".join(shown).split())


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def widths(bars):
    return [bar.get_width() for bar in bars]


def test_a_result_with_no_subject_gets_bars():
    figure = results.plain().plot()
    assert ticks(figure.axes[0]) == list("abcde")
    assert widths(figure.axes[0].containers[0]) == [2, 2, 1, 1, -0.5]
    assert figure.get_suptitle() == "the output: 2.5, from 0 at the baseline"


def test_a_row_of_a_table_shows_its_cells():
    assert ticks(results.table().plot().axes[0])[:4] == ["a = 1", "b = 2", "c = x", "d"]


def test_many_rows_get_a_dot_each_coloured_by_its_cell():
    found = results.table(rows=4)
    found.values[3] = torch.nan  # as for a row that was not explained
    ax = found.plot().axes[0]
    assert widths(ax.containers[0]) == pytest.approx(found.values[:3].abs().mean(0).tolist())
    dots = ax.collections[1]
    assert dots.get_offsets()[:6:2, 0].tolist() == pytest.approx(found.values[:3, 0].tolist())
    assert dots.get_array()[:6].tolist() == pytest.approx([0, 1, 1 / 3, 2 / 3, 2 / 3, 1 / 3])


def test_a_photograph_gets_its_maps():
    photograph, api, _ = results.photograph().plot().axes
    assert photograph.get_title() == "What the model saw"
    assert api.images[-1].get_array().tolist() == [[2, 2, 1], [1, -0.5, -0.5]]


def test_a_text_gets_its_words_in_colour():
    api, _ = results.text().plot().axes
    assert [word.get_text() for word in api.texts] == ["good", "fine", "well", "nice", "but"]
    red, _, blue = api.collections[0].get_facecolors().T[:3]
    assert (red > blue).tolist() == [True] * 4 + [False] and blue[0] < blue[2]


def test_of_a_long_text_the_strongest_lines_are_drawn():
    words = ["word"] * 400 + ["decisive"]
    found = results.text(words, function=lambda x: x[:, -1], estimator="gradient", n_samples=1)
    api = found.plot().axes[0]
    assert api.texts[-1].get_text() == "decisive" and "12 strongest of" in api.get_title("left")


@pytest.mark.parametrize(
    ("words", "from_the_left"),
    [("אא בב one two גג", "גג one two בב אא"), ("one אא בב two 3", "one בב אא two 3")],
)
def test_hebrew_words_run_leftwards(words, from_the_left):
    drawn = results.text(words.split()).plot().axes[0].texts
    assert [w.get_text() for w in sorted(drawn, key=Text.get_position)] == from_the_left.split()


def test_an_answer_gets_each_sentence_with_its_sources_and_their_roles():
    first, second = results.answer().plot().subfigs
    assert second.get_suptitle().startswith("Supported: By Marta.")
    assert second.axes[0].get_title() == "The model relies on “<b>”."
    assert ticks(first.axes[0])[0] == "a.txt: It opened in 1932."
    assert ticks(first.axes[0].child_axes[0]) == ["copies", "copies", "against", "little effect"]
    assert ticks(second.axes[0].child_axes[0])[0] == "needed"


def test_no_bar_of_an_unsupported_sentence_has_a_colour():
    first, second = results.answer(about={"support": ["supported", "unsupported"]}).plot().subfigs
    assert second.get_suptitle().startswith("Unsupported: By Marta.")
    shades = [len(set(p.axes[0].containers[0][0].get_facecolor()[:3])) for p in (first, second)]
    assert shades == [3, 1] and first.axes[0].get_xlim() == second.axes[0].get_xlim()


def test_of_many_outputs_those_that_moved_most_are_drawn():
    figure = results.plain("ab", function=lambda x: x[:, :1] * torch.arange(8.0)).plot()
    assert [part.get_suptitle()[:8] for part in figure.subfigs] == [
        f"output {k}" for k in range(2, 8)
    ]
    assert "6 of 8 outputs" in figure.get_supxlabel()


def test_backups_are_drawn_by_group_below_the_values():
    found = results.plain(backups=True)
    for ax in plot_backups(found).axes[0], found.plot().subfigs[1].axes[0]:
        assert ticks(ax) == list("abcd")
        assert ticks(ax.child_axes[0]) == [f"backs up {name}" for name in "badc"]
        assert [widths(bars) for bars in ax.containers] == [[2, 2, 1, 1], [0] * 4]
        bands = [(band.get_y(), band.get_y() + band.get_height()) for band in ax.patches[:2]]
        inside = [[low < y < high for y in ax.get_yticks()] for low, high in bands]
        assert inside == [[True, True, False, False], [False, False, True, True]]


def test_a_large_cover_is_counted():
    any_one = plot_backups(results.plain(function=lambda x: x.amax(1), backups=True))
    assert ticks(any_one.axes[0].child_axes[0]) == ["backs up the other 4 together"] * 5
    any_two = results.plain(function=lambda x: (x.sum(1) >= 2).float(), backups=True)
    assert ticks(plot_backups(any_two).axes[0].child_axes[0])[0].startswith("backs up 3: ")


def test_on_a_photograph_each_group_has_its_colour():
    _, first, second = plot_backups(results.photograph(backups=True)).axes[0].images
    covered = [np.flatnonzero(group.get_array()[..., 3]).tolist() for group in (first, second)]
    assert covered == [[0, 1], [2, 3]]


@pytest.mark.parametrize("make", [results.text, results.answer])
def test_a_page_says_who_backs_up_whom(make):
    page = make(AWKWARD, backups=True)._repr_html_()
    assert "<bdi>$\\bad{$</bdi></b> backs up <b><bdi>" in page and "<img src=x" not in page


def test_no_backups_are_told_from_no_search():
    none = results.plain(function=lambda x: x.sum(1), backups=True)
    assert "No backups" in words_in(none.plot()) and "No backups" in words_in(plot_backups(none))
    assert "ackups" not in words_in(results.plain().plot())
    with pytest.raises(ValueError, match="backups=True"):
        plot_backups(results.plain())


@pytest.mark.parametrize("make", [*SUBJECTS, results.answer])
def test_a_picture_says_its_side_and_whether_slopes_made_it(make):
    checked, slopes = make(direction="down"), make(estimator="gradient", n_samples=2)
    says = [words_in(checked.plot()), words_in(slopes.plot())]
    assert ["Direction down" in words for words in says] == [True, False]
    assert ["Direction up" in words for words in says] == [False, True]
    assert ["estimate from slopes" in words for words in says] == [False, True]


@pytest.mark.parametrize("found", [results.text, results.answer])
def test_so_does_a_page(found):
    page = found(direction="down", estimator="gradient", n_samples=2)._repr_html_()
    assert "Direction down" in page and "estimate from slopes" in page
    assert "slopes" not in found()._repr_html_()


def test_slopes_in_an_earlier_file_are_named_too():
    found = results.plain(estimator="gradient", n_samples=2)
    assert "from slopes" in words_in(replace(found, run=replace(found.run, note=None)).plot())


def test_shapley_values_have_no_side():
    assert "Direction" not in words_in(replace(results.plain(), rule="shapley").plot())


def test_an_outcome_says_first_where_the_table_contradicts_the_graph(monkeypatch):
    found = results.table(kind=subjects.Outcome)
    graph = CausalGraph([(name, "y") for name in "abcde"])
    assert plot_bars(found).get_suptitle() == ""
    monkeypatch.setattr(subjects.Outcome, "first_lines", lambda *_: ["An arrow is missing."])
    for figure in found.plot(), plot_bars(found), plot_graph(graph, found):
        assert figure.get_suptitle() == "An arrow is missing."


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [results.table, results.text, results.answer])
def test_names_stay_text_and_inside_the_figure(make):
    found = replace(make(AWKWARD, backups=True), target_name=AWKWARD[0] + AWKWARD[-1])
    figure = found.plot()
    figure.draw_without_rendering()
    words = words_in(figure)
    assert all(name in words for name in [r"\$\bad{\$", "src=x>", "שלום", r"\u0378\u202e"])
    width, height = figure.get_size_inches()
    drawn = figure.get_tightbbox()
    assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0


@pytest.mark.filterwarnings("error")
def test_a_letter_that_the_usual_font_lacks_comes_from_another():
    figure = results.plain(["\u210a", *"bcde"]).plot()  # matplotlib's own STIX has it
    figure.draw_without_rendering()
    assert ticks(figure.axes[0])[0] == "\u210a"


def test_a_long_class_name_leaves_room_for_the_probability():
    name = "German shepherd, German shepherd dog, German police dog, alsatian"
    for times in 1, 9:
        found = replace(results.photograph(), shapley=None, target_name=name * times)
        figure = found.plot()
        figure.draw_without_rendering()
        assert figure.get_tightbbox().y0 >= 0  # The colour bar's numbers have room too.
        (title,) = (t for t in figure.texts if t.get_text() == figure.get_suptitle())
        assert title.get_text().startswith("German shepherd")
        assert title.get_text().endswith("(probability 0.250)")
        assert title.get_window_extent().width <= figure.bbox.width


def test_the_text_page_of_an_answer_has_each_of_its_spans():
    page = text_html(results.answer())
    assert page.count('class="output"') == 2 and "By Marta." in page


def test_a_notebook_shows_a_picture_or_a_page_with_no_call():
    found = (
        results.table(AWKWARD),
        results.text(AWKWARD),
        results.answer(AWKWARD),
        results.plain()[:0],
    )
    shown = [DisplayFormatter().format(one)[0]["text/html"] for one in found]
    assert ["data:image/png" in page for page in shown] == [True, False, False, False]
    assert all("&lt;img src=x&gt;" in page for page in shown[:3])
    assert not any("<img src=x" in page or "<html" in page for page in shown)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("subjects_v2/photograph", "What the model saw"),
        ("subjects_v2/text", "red is for"),
        ("subjects_v2/answer", "Source 2: two"),
        ("subjects_v2/table", "each of the 3 examples"),
        ("subjects_v2/outcome", "b = 4"),
        ("explanation_v1", "Direction up"),
        ("explanation_v2", "Direction up"),
    ],
)
def test_files_of_earlier_releases_show_themselves(name, words):
    found = Explanation.load(FIXTURES / f"{name}.safetensors")
    assert words in words_in(found.plot())
    if found.subject.picture in ("text", "answer"):
        assert found.texts[0].split()[0] + "<" in found._repr_html_()
