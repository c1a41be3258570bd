from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import pyplot

from captum_api import AggregatedPositiveInteractions, Explanation
from captum_api.explanation import subjects
from captum_api.masks import patch_mask
from captum_api.visualization import plot_image, plot_partners

INPUTS = torch.ones(1, 3, 4, 6)
PICTURE = torch.arange(72, dtype=torch.uint8).view(4, 6, 3)


def corners(images):
    """The top two patches are redundant, and the left two are in synergy."""
    a, b, c = images[:, 0, 0, 0], images[:, 0, 0, -1], images[:, 0, -1, 0]
    return 4 * torch.maximum(a, b) + 2 * a * c


def explain(function=corners):
    method = AggregatedPositiveInteractions(function)
    explanation = method.explain(INPUTS, feature_mask=patch_mask(INPUTS, 2), pairs=True)
    subject = subjects.Photograph(image=PICTURE, probability=0.25)
    return replace(explanation, subject=subject, target_name="$5 \\bad$ cat")


def assert_shows(panel, patches):
    np.testing.assert_allclose(panel.images[-1].get_array(), np.kron(patches, np.ones((2, 3))))


def test_the_maps_lie_on_the_crop_in_their_own_units():
    figure = plot_image(explain())
    photograph, api, shapley = figure.axes
    np.testing.assert_array_equal(photograph.images[0].get_array(), PICTURE)
    assert (api.get_title(), shapley.get_title()) == ("API", "Shapley")
    assert_shows(api, [[5, 4], [1, 0]])
    assert_shows(shapley, [[3, 2], [1, 0]])
    assert api.images[-1].colorbar.ax.get_xlim() == (0, 5)
    assert figure.get_suptitle() == r"\$5 \bad\$ cat (probability 0.250)"
    assert not pyplot.get_fignums()


def test_a_loaded_explanation_draws_the_same_picture(tmp_path):
    explanation = explain()
    explanation.save(tmp_path / "saved")
    loaded = Explanation.load(tmp_path / "saved")
    assert loaded.plot()._repr_png_() == plot_image(explanation)._repr_png_()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [0, 1e-12, -1])
def test_constant_maps_draw(scale):
    figure = plot_image(explain(lambda images: scale * images.sum((1, 2, 3))))
    figure.draw_without_rendering()
    assert figure.axes[1].images[-1].get_array().max() == pytest.approx(18 * scale, 1e-5, 0)


def test_any_explanation_of_an_image_can_be_drawn():
    explanation = replace(explain(), subject=None, shapley=None)
    with pytest.raises(ValueError, match="image="):
        plot_image(explanation)
    with pytest.raises(ValueError, match=r"size \(4, 6\)"):
        plot_image(explanation, np.zeros((9, 9, 3)))
    photograph, _ = plot_image(explanation, PICTURE.permute(2, 0, 1) / 255).axes
    np.testing.assert_array_equal(photograph.images[0].get_array(), PICTURE)


def test_partners_are_drawn_around_the_outlined_patch():
    photograph, redundant, synergistic = plot_partners(explain(), 0).axes
    assert_shows(redundant, [[0, -2], [0, 0]])
    assert_shows(synergistic, [[0, 0], [1, 0]])
    points = np.concatenate(photograph.collections[0].get_segments())
    assert (points.min(0).tolist(), points.max(0).tolist()) == ([-0.5, -0.5], [2.5, 1.5])


def test_partners_need_pairs_and_a_known_patch():
    with pytest.raises(ValueError, match="pairs=True"):
        plot_partners(replace(explain(), negative_pairs=None))
    with pytest.raises(ValueError, match="from 0 to 3"):
        plot_partners(explain(), 4)


def test_unclipped_slopes_are_not_titled_shapley():
    approximate = replace(
        explain(), rule="shapley", run=replace(explain().run, estimator="gradient")
    )
    titles = [panel.get_title() for panel in plot_image(approximate).axes]
    assert titles[1:] == ["Approx. SV", "Shapley"]
