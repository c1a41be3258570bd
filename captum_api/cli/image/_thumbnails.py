"""A photograph and its maps as one small picture, without the cost of a figure."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from skimage.segmentation import find_boundaries
from torch import Tensor

from ...explanation import Explanation
from ...visualization import MAP_COLOURS, MAP_OPACITY, on_pixels

SIDE, GAP, QUALITY = 144, 4, 70


class Strip(NamedTuple):
    webp: bytes
    width: int
    height: int


def strip_of(crop: Tensor, maps: Sequence[Explanation], inside: Tensor | None) -> Strip:
    """The crop, then each map on its own scale. The mask's outline is drawn on all."""
    photograph = ImageOps.contain(Image.fromarray(crop.numpy()), (SIDE, SIDE))

    def resized(values: Tensor) -> np.ndarray:
        picture = Image.fromarray(values.float().numpy())
        return np.asarray(picture.resize(photograph.size, Image.Resampling.NEAREST))

    grey = np.asarray(ImageOps.autocontrast(photograph.convert("L")))[..., None]
    tiles = [np.array(photograph)]
    for values in (resized(on_pixels(one, one.values[0])) for one in maps):
        colours = MAP_COLOURS(0.5 + values / (2 * np.abs(values).max() or 1))[..., :3]
        tiles.append((MAP_OPACITY * 255 * colours + (1 - MAP_OPACITY) * grey).astype(np.uint8))
    if inside is not None:
        region = resized(inside) > 0
        inner, outer = (find_boundaries(region, mode=side) for side in ("inner", "outer"))
        for tile in tiles:
            tile[inner], tile[outer] = 255, 0
    strip = Image.new("RGB", (len(tiles) * (SIDE + GAP) - GAP, photograph.height), "white")
    for place, tile in enumerate(tiles):
        left = place * (SIDE + GAP) + (SIDE - photograph.width) // 2
        strip.paste(Image.fromarray(tile), (left, 0))
    strip.save(buffer := io.BytesIO(), "WEBP", quality=QUALITY, method=2)
    return Strip(buffer.getvalue(), *strip.size)
