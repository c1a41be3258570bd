"""A signal over time, shaded by attribution."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from .._base import FIRST, listed
from ..estimators import SLOPE_ESTIMATORS
from ..explanation import Explanation, row_index
from ._figures import new_figure, set_caption, set_heading
from ._image import on_elements
from ._labels import fitted
from ._palette import MAP_COLOURS
from ._titles import notes_on, titled_maps

MOST_CHANNELS = 32
LANE = 0.8  # the share of a channel's lane that its line fills


def plot_signal(
    explanation: Explanation,
    signal: Any,
    *,
    example: int = FIRST,
    output: int | None = None,
    sample_rate: float | None = None,
    channel_names: list[str] | None = None,
) -> Figure:
    """The signal over its API map and, below that, over its Shapley map.

    Red raises the output and blue lowers it. The panels share one scale unless the gradient
    estimator ran. Several channels are drawn in lanes, each scaled to its own range.

    Args:
        explanation: Of one input of shape (B, C, L) or (B, L), as with `masks.patch_mask`.
        signal: That input, or one example of it, as a tensor or an array.
        example: The row of the batch. The default is the first, with a warning if there are others.
        output: Which output, if the explanation has several.
        sample_rate: Samples a second, for an axis in seconds.
        channel_names: A name for each channel, of which there may be 32.
    """
    index = row_index(explanation, example, output)
    lines = _channels(explanation, signal, example)
    names = [f"channel {c}" for c in range(len(lines))] if channel_names is None else channel_names
    if len(names) != len(lines):
        raise ValueError(f"channel_names has {len(names)} name(s) for {len(lines)} channel(s).")
    if sample_rate is not None and not sample_rate > 0:
        raise ValueError(f"sample_rate is {sample_rate}. Pass the samples a second, above 0.")
    maps = {
        title: on_elements(explanation, values[index], example).numpy().reshape(lines.shape)
        for title, values in titled_maps(explanation).items()
    }

    figure = new_figure(9, 0.7 + len(maps) * (1.35 + 0.3 * len(lines)))
    panels = figure.subplots(len(maps), sharex=True, squeeze=False)[:, 0]
    for panel, (title, shading) in zip(panels, maps.items(), strict=True):
        # The gradient estimator's values have a scale of their own.
        scaled = shading if explanation.estimator in SLOPE_ESTIMATORS else list(maps.values())
        norm = CenteredNorm(halfrange=float(np.abs(scaled).max()) or 1.0)
        figure.colorbar(_draw(panel, lines, shading, norm, sample_rate or 1), ax=panel, pad=0.01)
        panel.set_title(title, fontsize="medium", loc="left")
        if len(lines) > 1:
            panel.set_yticks(range(len(lines)), [fitted(name, 1.6) for name in names])
        elif channel_names:
            panel.set_ylabel(fitted(names[0], 1.3, 2))
    panels[-1].set_xlabel("sample" if sample_rate is None else "seconds")
    if explanation.target_name:
        set_heading(figure, explanation.target_name)
    set_caption(figure, notes_on(explanation, index))
    return figure


def _channels(explanation: Explanation, signal: Any, example: int) -> np.ndarray:
    """The example's signal, (C, L)."""
    shape, *others = explanation.input_shapes
    if others or len(shape) not in (2, 3):
        raise ValueError(
            f"The explained inputs have the shapes {listed(explanation.input_shapes)}. "
            "plot_signal draws one input of shape (B, C, L) or (B, L)."
        )
    if len(shape) == 3 and shape[1] > MOST_CHANNELS:
        raise ValueError(
            f"The input has shape {shape}, so {shape[1]} channels, and at most {MOST_CHANNELS} are "
            "drawn. If it is (B, L, C), explain x.mT with the model `lambda x: model(x.mT)`."
        )
    array = np.asarray(signal.detach().cpu().double() if torch.is_tensor(signal) else signal, float)
    if array.shape == tuple(shape):
        array = array[example]
    if array.squeeze().shape != tuple(size for size in shape[1:] if size != 1):
        raise ValueError(
            f"signal has shape {array.shape}, and the explained input had {shape}. Pass that "
            "input, or one example of it."
        )
    return array.reshape(-1, shape[-1])


def _draw(ax: Axes, lines: np.ndarray, shading: np.ndarray, norm: CenteredNorm, rate: float) -> Any:
    count, length = lines.shape
    finite = np.ma.masked_invalid(lines)
    low, high = finite.min(1, keepdims=True), finite.max(1, keepdims=True)
    middle, span = ((low + high) / 2).filled(0), (high - low).filled(0)
    span[span == 0] = 1
    if count == 1:
        bottom, top = (middle + span / LANE * np.array([-0.5, 0.5]))[0]
    else:
        lines = np.arange(count)[:, None] - LANE * (lines - middle) / span
        bottom, top = count - 0.5, -0.5
    ax.plot(np.arange(length) / rate, lines.T, color="black", lw=0.8)
    extent = -0.5 / rate, (length - 0.5) / rate, bottom, top
    return ax.imshow(
        shading, MAP_COLOURS, norm, aspect="auto", interpolation="nearest", extent=extent
    )
