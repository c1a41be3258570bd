"""Read ``--masks``, which mark the object, and measure how much of a map lies outside one."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from ...explanation import Explanation
from ...visualization import on_pixels
from .._inputs import Item, files_under
from .._output import side_of
from ._photographs import ARRAY, is_picture

LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
SHAPE_TOLERANCE = 0.02


def find_masks(folder: Path, items: Sequence[Item[Path]]) -> dict[Path, Path]:
    """Each photograph's mask has its name, whatever the extension.

    It lies in the same subfolder, or directly in `folder` if no other photograph has that name.
    """
    if not os.path.isdir(folder):
        raise ValueError(f"--masks {folder} is not a folder.")
    masks, namesakes = defaultdict(list), defaultdict(list)
    for file in filter(is_picture, files_under(folder)):
        masks[file.relative_to(folder).with_suffix("")].append(file)
    for item in items:
        namesakes[item.value.stem].append(item)
    found = {}
    for item in items:
        name = Path(item.name).with_suffix("")
        tails = [Path(*name.parts[start:]) for start in range(len(name.parts) - 1)]
        if len(name.parts) == 1 or len(namesakes[name.name]) == 1:
            tails.append(Path(name.name))
        files = next((masks[tail] for tail in tails if tail in masks), [])
        if len(files) > 1:
            raise ValueError(f"--masks has both {files[0]} and {files[1]}; keep one.")
        if files:
            found[item.value] = files[0]
    if lacking := [item.name for item in items if item.value not in found]:
        message = (
            f"--masks {folder} has no mask for {len(lacking)} of {len(items)} photographs, such as "
            f"{lacking[0]}, whose mask would be {Path(lacking[0]).with_suffix('.png')}."
        )
        if not found:
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
    return found


def read_mask(path: Path, size: tuple[int, int]) -> Image.Image:
    """White on black, at the photograph's size. The object is what is opaque, or else not black."""
    with Image.open(path) as file:
        is_lossy, picture = file.format in LOSSY, ImageOps.exif_transpose(file)
    if abs(picture.width * size[1] / (picture.height * size[0]) - 1) > SHAPE_TOLERANCE:
        raise ValueError(f"it is {picture.width} x {picture.height}, not {size[0]} x {size[1]}.")
    inside = np.asarray(picture.convert("RGBA"))[..., 3] > 127
    if inside.all():
        is_grey = picture.mode.startswith(("I", "F"))
        levels = np.asarray(picture) if is_grey else np.asarray(picture.convert("RGB")).max(2)
        inside = levels > (levels.max() / 2 if is_lossy else 0)
    if inside.all() or not inside.any():
        raise ValueError(
            "it marks everything or nothing. Make the object white and the rest black."
        )
    return Image.fromarray(inside).resize(size, Image.Resampling.NEAREST).convert("RGB")


def upright_size(photograph: Path, crop: Tensor) -> tuple[int, int]:
    """The width and height, from the file's header. An array is not cropped."""
    if photograph.suffix.lower() == ARRAY:
        return crop.shape[1], crop.shape[0]
    with Image.open(photograph) as file:
        is_on_its_side = file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow turns a TIFF file as it opens it.
        return file.size[::-1] if is_on_its_side and file.format != "TIFF" else file.size


def share_outside(explanation: Explanation, inside: Tensor) -> float | None:
    """The share of a map's credit on its own side that is off the object; None if it has none."""
    credit = on_pixels(explanation, side_of(explanation) * explanation.values[0]).clamp(min=0)
    if explanation.rule != "class":  # Its values are means over a region; the others are totals.
        sizes = explanation.feature_mask[0][0, 0].unique(return_counts=True)[1]
        credit = credit / on_pixels(explanation, sizes)
    return float(credit[~inside].sum() / credit.sum()) if credit.any() else None
