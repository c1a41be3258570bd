from dataclasses import replace

import numpy as np
import torch
from torch import nn

from captum_api import compare
from captum_api.masks import patch_mask
from captum_api.vision import ClassMap, class_map
from captum_api.visualization import heat_map, plot_image

IMAGE = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0))


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Tanh(), nn.Flatten(), nn.Linear(256, 2))


def drawn(figure):
    return np.asarray(figure.axes[1].images[-1].get_array())


def test_a_class_map_is_smooth_unless_asked_and_the_others_are_not():
    found = class_map(network(), IMAGE, torch.clone, grid=4)
    found = replace(found, values=torch.eye(16)[6:7])
    blocks = np.kron(found.values.view(4, 4), np.ones((8, 8)))
    assert np.array_equal(drawn(plot_image(found, smooth=False)), blocks)
    assert np.array_equal(drawn(plot_image(replace(found, rule="shapley"))), blocks)
    for smooth in (drawn(plot_image(found)), drawn(found.plot())):
        assert blocks.flat[smooth.argmax()] == 1 and np.isclose(smooth.sum(), blocks.sum())
        assert np.abs(np.diff(smooth)).max() < 0.15 * smooth.max()


def test_held_pixels_stay_blank():
    left = (torch.arange(32) < 16).long() - 1
    found = class_map(network(), IMAGE, torch.clone, feature_mask=left)
    heat = heat_map(found)
    assert not heat[:, 16:].any() and torch.allclose(heat[:, :16], found.values.double())


def test_a_comparison_draws_it_smooth():
    mask = patch_mask(IMAGE[None], 4)
    found = compare(network(), IMAGE[None], target=0, feature_mask=mask, methods=[ClassMap])
    ours, control = (ax.images[0].get_array() for ax in found.plot_maps().axes[1:3])
    assert len(np.unique(ours)) > 500 and len(np.unique(control)) <= 16
