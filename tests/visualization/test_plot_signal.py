import numpy as np
import pytest
import torch

from captum_api.masks import patch_mask
from captum_api.visualization import plot_signal
from naive import API


def peak(x):
    return x.flatten(1).amax(1)


@pytest.mark.parametrize("shape", [(2, 8), (2, 1, 8), (2, 3, 8)])
def test_a_repeated_event_is_shaded_where_it_occurs(shape):
    signal = torch.zeros(shape)
    signal[1, ..., 0] = signal[1, ..., 5] = 1
    found = API(peak).explain(signal, feature_mask=torch.arange(8) // 2)
    for given in signal, signal[1].numpy():
        figure = plot_signal(found, given, example=1, sample_rate=4)
        api, shapley = figure.axes[:2]
        assert (api.get_title("left"), shapley.get_title("left")) == ("API", "Shapley")
        events = np.array([1, 1, 0, 0, 1, 1, 0, 0])
        assert np.allclose(api.images[0].get_array(), events)
        assert np.allclose(shapley.images[0].get_array(), events / 2)
        assert shapley.images[0].norm.vmax == pytest.approx(1)
        assert api.lines[0].get_xdata()[5] == 1.25 and len(api.lines) == signal[1].numel() // 8


def test_each_channel_has_its_own_shading_and_name():
    signal = torch.tensor([[[0.0, 0], [0, 2]]])
    figure = plot_signal(API(peak).explain(signal), signal, channel_names=["$a$", "b"])
    assert figure.axes[0].images[0].get_array().tolist() == [[0, 0], [0, 2]]
    assert figure.axes[0].get_yticklabels()[0].get_text() == r"\$a\$"
    figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("shape", "shown", "message"),
    [
        ((1, 2, 8), (8, 2), "signal has shape"),
        ((1, 1, 4, 4), (4, 4), "draws one input"),
        ((1, 40, 2), (40, 2), "40 channels"),
    ],
)
def test_what_is_no_signal_is_refused(shape, shown, message):
    inputs = torch.ones(shape)
    with pytest.raises(ValueError, match=message):
        plot_signal(API(peak).explain(inputs, feature_mask=patch_mask(inputs, 2)), np.ones(shown))
