"""A photograph and its maps as small layers, which a page stacks at any size."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries
from torch import Tensor

from ...explanation import Explanation
from ...visualization import MAP_COLOURS, heat_map

SIDE, QUALITY = 224, 50


class Layers(NamedTuple):
    """Each picture is a data address. The photograph is held once, however many maps there are."""

    size: tuple[int, int]
    photograph: str
    maps: dict[str, str]
    outline: str | None


def layers_of(crop: Tensor, maps: dict[str, Explanation], inside: Tensor | None) -> Layers:
    """The crop, each map on its own scale, and the mask's outline."""
    photograph = Image.fromarray(crop.numpy())
    photograph.thumbnail((SIDE, SIDE))

    def resized(values: Tensor) -> np.ndarray:
        picture = Image.fromarray(values.float().numpy())
        return np.asarray(picture.resize(photograph.size, Image.Resampling.NEAREST))

    def coloured(one: Explanation) -> str:
        values = resized(heat_map(one))
        colours = MAP_COLOURS(0.5 + values / (2 * np.abs(values).max() or 1), bytes=True)
        return _address(Image.fromarray(colours), lossless=one.rule != "class")  # That is smooth.

    outline = None
    if inside is not None:
        region = resized(inside) > 0
        inner, outer = (find_boundaries(region, mode=side) for side in ("inner", "outer"))
        lines = np.dstack([inner, inner | outer]).astype(np.uint8) * 255
        outline = _address(Image.fromarray(lines), lossless=True)
    drawn = {name: coloured(one) for name, one in maps.items()}
    return Layers(photograph.size, _address(photograph), drawn, outline)


def _address(picture: Image.Image, lossless: bool = False) -> str:
    picture.save(buffer := io.BytesIO(), "WEBP", lossless=lossless, quality=QUALITY, method=2)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
