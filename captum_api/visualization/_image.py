"""Maps on the photograph that the model saw."""

import math
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure, FigureBase
from torch import Tensor

from .._base import FIRST, Features, check_example
from ..explanation import Explanation, check_explanation, pair_matrices, row_index
from ._evidence import evidence_pictures
from ._figures import Room, new_figure, set_caption, set_heading, stacked
from ._labels import fitted
from ._noise import noise_note, single_maps
from ._palette import MAP_COLOURS, MAP_OPACITY
from ._titles import Index, notes_on, output_name, probability_note, run_note, title_of

PANEL_INCHES = 3.4


def plot_image(
    explanation: Explanation | list[Explanation],
    image: Any = None,
    *,
    example: int = FIRST,
    output: int | None = None,
    smooth: bool | None = None,
) -> Figure:
    """The photograph and its maps, side by side.

    Each map has a colour bar of its own. Red raises the output and blue lowers it. A map's title
    warns if sampling error makes up more than a fifth of its variance. With evidence, two more
    panels show the smallest set that is enough, and the photograph without the smallest set that
    it cannot spare.

    Args:
        explanation: From :func:`~captum_api.vision.explain_image`, or of any one image input. A
            list of explanations of the same photograph and class gives all their maps in order.
        image: The picture to draw on, at the size of the model's input: a PIL image, an
            (H, W, C) array or a (C, H, W) tensor. The default is the explanation's own crop.
        example: Which example of a batch to draw.
        output: Which output, if the explanation has several.
        smooth: Whether to blur the edges between patches. By default a class map is smooth, and
            the others show their patches, since each patch was hidden as a whole.
    """
    given: list[Any] = (
        explanation if isinstance(explanation, list) and explanation else [explanation]
    )
    picture, *others = (_picture(one, image, example) for one in given)
    index = row_index(given[0], int(example), output)
    is_one_class = (
        len({(str(one.target_name or one.target), one.output.shape) for one in given}) == 1
    )
    if not (is_one_class and all(np.array_equal(picture, other) for other in others)):
        raise ValueError("These explanations are of different photographs or classes; plot each.")
    notes = [note for one in given for note in notes_on(one, index)]
    return stacked([partial(_draw_maps, given, picture, index, smooth)], notes)


def draw_image(explanation: Explanation, index: Index, room: Room) -> None:
    _draw_maps([explanation], _picture(explanation, None, index[0]), index, None, room)


def _draw_maps(
    given: list[Explanation], picture: np.ndarray, index: Index, smooth: bool | None, room: Room
) -> None:
    maps, example = [single for one in given for single in single_maps(one)], index[0]
    titled = [(_title(one, index), heat_map(one, index, smooth)) for one in maps]
    searched = next((one for one in maps if one.evidence), maps[0])
    veiled = evidence_pictures(
        searched, picture, index, partial(on_pixels, searched, example=example)
    )
    _draw(maps[0], picture, titled, index, veiled, room)[0].set_title("What the model saw")


def _title(explanation: Explanation, index: Index) -> str:
    note = noise_note(explanation, index)
    return title_of(explanation) + (note and f" ({note})")


def plot_partners(
    explanation: Explanation,
    patch: int | str | None = None,
    image: Any = None,
    *,
    example: int = FIRST,
    output: int | None = None,
) -> Figure:
    """The patches that one patch interacts with, drawn on the photograph.

    Redundant partners carry the same evidence, so they lower its Shapley value and leave its API
    value alone. Synergistic partners raise both. The two halves of each pair are averaged.

    Args:
        explanation: As for :func:`plot_image`, made with ``pairs=True``.
        patch: A feature's id or name, such as ``"row 3, column 5"``. The default is the one that
            loses most to redundancy.
        image: As for :func:`plot_image`.
        example: Which example of a batch to draw.
        output: Which output, if the explanation has several.
    """
    picture = _picture(explanation, image, example)
    negative, positive = pair_matrices(explanation, int(example), output)
    chosen = int(negative.sum(1).argmin()) if patch is None else _find(explanation, patch)
    maps = {"Redundant with it": negative[chosen], "In synergy with it": positive[chosen]}
    titled = [(title, on_pixels(explanation, values, example)) for title, values in maps.items()]
    index = row_index(explanation, int(example), output)
    panels = _draw(explanation, picture, titled, index, {}, new_figure)
    figure = cast(Figure, panels[0].figure)
    set_caption(figure, [run_note(explanation)])
    region = on_pixels(explanation, torch.arange(len(negative)) == chosen, example)
    edges = _outline(region.numpy() > 0)
    for panel in panels:
        for colour, width in (("white", 3.5), ("black", 1.5)):
            lines = LineCollection(edges, colors=colour, linewidths=width, capstyle="projecting")
            panel.add_collection(lines, autolim=False)
    names = explanation.feature_names or [f"patch {i}" for i in explanation.feature_ids.tolist()]
    panels[0].set_title(fitted(names[chosen], PANEL_INCHES - 0.3, size="large"))
    return figure


def _find(explanation: Explanation, patch: int | str) -> int:
    """A feature's position."""
    ids, names = explanation.feature_ids.tolist(), explanation.feature_names or []
    if isinstance(patch, str) and patch in names:
        return names.index(patch)
    if isinstance(patch, Integral | Tensor) and int(patch) in ids:
        return ids.index(int(patch))
    named = f", or a name such as {names[0]!r}" if names else ""
    raise ValueError(f"patch must be an id from {ids[0]} to {ids[-1]}{named}; got {patch!r}.")


def _picture(explanation: Explanation, image: Any, example: int) -> np.ndarray:
    """The (H, W, 3) uint8 picture to draw on."""
    check_explanation(explanation)
    shapes = explanation.input_shapes
    if len(shapes) != 1 or len(shapes[0]) != 4:
        raise ValueError(f"A map needs one input of shape (B, C, H, W); got inputs {shapes}.")
    check_example(example, shapes[0][0])
    if isinstance(image, Tensor):
        image = image[example] if image.ndim == 4 else image
        image = image.movedim(0, -1) if image.ndim == 3 else image
    elif image is None and explanation.image is None:
        raise ValueError("The explanation holds no photograph; pass image=, such as inputs[0].")
    return as_picture(explanation.image if image is None else image, shapes[0][2:])


def as_picture(image: Any, size: tuple[int, ...]) -> np.ndarray:
    """A PIL image, or an array or tensor with its channels last, as (H, W, 3) uint8."""
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    pixels = np.atleast_3d(image.convert("RGB") if hasattr(image, "convert") else image)
    if pixels.shape[:2] != size or pixels.ndim != 3:
        raise ValueError(
            f"image must be the crop that the model saw, of size {size} and with the channels "
            f"last; got shape {pixels.shape}."
        )
    if pixels.shape[2] not in (1, 3, 4):  # Such bands have no colours, so their mean is shown.
        pixels = pixels.mean(2, keepdims=True).astype(pixels.dtype)
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(float)
        low, high = min(pixels.min(), 0), max(pixels.max(), 1)
        pixels = (255 * (pixels - low) / (high - low)).round().astype(np.uint8)
    return np.broadcast_to(pixels[..., :3], (*size, 3))


def _draw(
    explanation: Explanation,
    picture: np.ndarray,
    maps: list[tuple[str, Tensor]],
    index: Index,
    veiled: dict[str, np.ndarray],
    room: Room,
) -> list[Axes]:
    aspect = np.clip(picture.shape[0] / picture.shape[1], 0.3, 2)
    count = 1 + len(maps) + len(veiled)
    figure = room(PANEL_INCHES * count, 1.09 * PANEL_INCHES * aspect + 1.1)
    panels = list(figure.subplots(1, count, subplot_kw={"xticks": [], "yticks": [], "anchor": "N"}))
    panels[0].imshow(picture)
    for panel, (title, shown) in zip(panels[1 + len(maps) :], veiled.items(), strict=True):
        panel.imshow(shown)
        panel.set_title(title)
    for panel, (title, values) in zip(panels[1:], maps, strict=False):
        _draw_map(figure, panel, values.numpy(), picture)
        panel.set_title(title)
    set_heading(figure, output_name(explanation, index), probability_note(explanation))
    return panels


def on_elements(explanation: Explanation, values: Tensor, example: int = 0) -> Tensor:
    """A number for each feature, copied to its elements in one example of the only input."""
    (mask,), (shape,) = explanation.feature_mask, explanation.input_shapes
    features = Features(explanation.feature_ids, [mask[example % len(mask), None]], [shape])
    return features.spread(values.cpu().double()[None])[0][0]


def on_pixels(explanation: Explanation, values: Tensor, example: int = 0) -> Tensor:
    """`on_elements` of an image, (H, W): the mean over channels, if they are different features."""
    return on_elements(explanation, values, example).mean(0)


def heat_map(explanation: Explanation, index: Index = (0,), smooth: bool | None = None) -> Tensor:
    """The values as they are drawn, (H, W). A smooth map is blurred by half a feature's side."""
    from scipy.ndimage import gaussian_filter

    pixels = on_pixels(explanation, explanation.values[index], index[0])
    if not (explanation.rule == "class" if smooth is None else smooth):
        return pixels
    covered = on_pixels(explanation, torch.ones(count := len(explanation.feature_ids)), index[0])
    weights, sigma = covered.numpy(), math.sqrt(covered.sum() / count) / 2
    # Held pixels have no value, so they neither get colour nor dilute that of their neighbours.
    total, weight = (gaussian_filter(one, sigma) for one in (pixels.numpy(), weights))
    return torch.from_numpy(weights * total / np.where(weights > 0, weight, 1))


def _draw_map(figure: FigureBase, panel: Axes, values: np.ndarray, picture: np.ndarray) -> None:
    scale = np.abs(values).max()
    panel.imshow(picture.mean(2), cmap="gray")
    norm = CenteredNorm(halfrange=scale or 1)
    shown = panel.imshow(values, MAP_COLOURS, norm, alpha=MAP_OPACITY, interpolation="nearest")
    bar = figure.colorbar(shown, cax=panel.inset_axes((0, -0.09, 1, 0.05)), location="bottom")
    if scale:
        bar.ax.set_xlim(min(values.min(), 0), max(values.max(), 0))
    bar.ax.locator_params(axis="x", nbins=5)


def _outline(region: np.ndarray) -> list[list[tuple[float, float]]]:
    """The pixel edges between a region and the rest."""
    padded = np.pad(region, 1)
    tops = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1]) - 0.5
    lefts = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1]) - 0.5
    return [[(x, y), (x + 1, y)] for y, x in tops] + [[(x, y), (x, y + 1)] for y, x in lefts]
