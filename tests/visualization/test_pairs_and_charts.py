from dataclasses import replace

import matplotlib.pyplot as plt
import pytest
import torch
from matplotlib.figure import Figure

from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling, strongest_pairs
from captum_api.metrics import Curve
from captum_api.visualization import plot_bars, plot_curves, plot_interactions

ONES = torch.ones(1, 5)


def game(x):
    return 6 * x[:, :2].amax(1) + 4 * x[:, 2] * x[:, 3] - x[:, 4]


@pytest.fixture(scope="module")
def exact():
    names = ["a", "b", "c", r"$\bad{$", "a"]
    return AggregatedPositiveInteractions(game).explain(ONES, pairs=True, feature_names=names)


def bars(figure):
    groups = (c for c in figure.axes[0].containers if hasattr(c, "patches"))
    return {c.get_label(): [round(float(bar.get_width()), 4) for bar in c] for c in groups}


def test_the_table_names_the_redundant_pair_and_the_synergy(exact):
    assert strongest_pairs(exact).values.tolist() == [
        ["redundant", "a", "b", -3, -3],
        ["synergy", "c", r"$\bad{$", 2, 2],
    ]


def test_the_two_halves_of_an_estimate_are_averaged():
    one_walk = AggregatedPositiveInteractions(game).explain(
        ONES, estimator="difference", n_samples=1, pairs=True
    )
    assert one_walk.negative_pairs.min() == -6
    assert strongest_pairs(one_walk).strength.tolist() == [-3, 2]
    plot_bars(one_walk).canvas.draw()


def test_rounding_is_no_interaction():
    weights = torch.randn(5)
    additive = AggregatedPositiveInteractions(lambda x: x @ weights).explain(ONES, pairs=True)
    assert strongest_pairs(additive).empty
    plot_interactions(additive).canvas.draw()


def test_bars_show_the_parts_beside_the_shapley_value(exact):
    figure = plot_bars(exact)
    assert bars(figure) == {
        "API": [6, 6, 2, 2, -1],
        "Shapley value": [3, 3, 2, 2, -1],
        "solo": [6, 6, 0, 0, -1],
        "positive": [0, 0, 2, 2, 0],
        "negative": [-3, -3, 0, 0, 0],
    }
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels == ["a [0]", "b", "c", r"\$\bad{\$", "a [4]"]
    figure.canvas.draw()
    assert not plt.get_fignums()


def test_the_intervals_drawn_are_the_margins():
    sampled = InteractionShapleySampling(game).explain(ONES, estimator="difference", n_samples=8)
    sampled = replace(sampled, values=torch.tensor([[1.0, -5, 2, 0, 0]]), std_error=ONES / 4)
    figure = Figure()
    assert plot_bars(sampled, top=2, ax=figure.subplots()) is figure
    assert bars(figure) == {"Shapley value": [-5, 2]}
    segments = figure.axes[0].collections[0].get_segments()
    half = float(sampled.margin[0, 1])
    ends = [end for segment in segments for end in segment[:, 0]]
    assert half > 0.5 and ends == pytest.approx([-5 - half, -5 + half, 2 - half, 2 + half])
    assert figure.axes[0].get_xlabel() == "Shapley value, with 95% intervals"


def test_an_unknown_error_is_not_drawn_as_none(exact):
    unknown = plot_bars(replace(exact, std_error=ONES * torch.nan)).axes[0]
    assert unknown.get_xlabel() == "API (error not known)" and not unknown.collections
    assert plot_bars(exact).axes[0].get_xlabel() == "API"


def test_an_example_and_an_output_can_be_chosen():
    both = AggregatedPositiveInteractions(lambda x: torch.stack([game(x), x[:, 4]], 1))
    explanation = both.explain(torch.cat([ONES, 3 * ONES]), pairs=True)
    assert bars(plot_bars(explanation, example=1, output=1, top=1))["API"] == [3]
    assert strongest_pairs(explanation, example=1, output=0).strength.tolist() == [-9, 18]
    with pytest.raises(ValueError, match="output="):
        plot_bars(explanation, example=0)


def test_the_matrices_keep_the_features_of_the_strongest_pairs(exact):
    figure = plot_interactions(exact, top=4)
    negative, positive = (ax.images[0].get_array() for ax in figure.axes[:2])
    assert negative.tolist() == [[0, -3, 0, 0], [-3, 0, 0, 0], [0] * 4, [0] * 4]
    assert positive.tolist() == [[0] * 4, [0] * 4, [0, 0, 0, 2], [0, 0, 2, 0]]
    figure.canvas.draw()


def test_curves_are_drawn_alone_by_label_or_in_panels():
    curve = Curve(torch.tensor([0.0, 1]), torch.tensor([[0.0, 2], [2, 4]]))
    assert plot_curves(curve).axes[0].lines[0].get_ydata().tolist() == [1, 3]
    labelled = plot_curves({"_a": curve, "$": curve}, example=1)
    assert labelled.axes[0].lines[1].get_ydata().tolist() == [2, 4]
    assert [text.get_text() for text in labelled.legends[0].texts] == ["_a", r"\$"]
    panels = plot_curves({"up": {"a": curve}, "down": {"a": curve}}, log=["down"])
    assert [ax.get_yscale() for ax in panels.axes] == ["linear", "log"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: plot_bars(e, example=1), "1 example"),
        (lambda e: plot_bars(e, top=0), "top"),
        (lambda e: plot_bars(e.values), "`explain`"),
        (lambda e: plot_interactions(replace(e, positive_pairs=None)), "pairs=True"),
        (lambda e: plot_curves(e), "Curve"),
    ],
)
def test_bad_input_is_named(exact, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(exact)
