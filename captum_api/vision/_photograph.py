"""Turn a photograph, however it was saved, into what a viewer would show."""

import os
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Preprocessing scales the short side to about 256 pixels, so memory grows with this ratio.
MAX_ASPECT_RATIO = 200
# Scanners and microscopes put 8 to 14 bits into wider integers, and the file does not say how many.
MOST_UNKNOWN_BITS = 14
# The further frames of these formats are previews or layers of the first.
ONE_PICTURE_FORMATS = ("MPO", "PSD")
AS_ARRAY = "Preprocess it as in training, and pass that as a tensor, or to the command as .npy."


def load_photograph(image: object) -> Image.Image:
    """An upright 8-bit RGB image from a path, a PIL image or an array."""
    if isinstance(image, str | os.PathLike):
        return _read(Path(image))
    if isinstance(image, np.ndarray):
        return _as_shown(_from_array(image))
    if isinstance(image, Image.Image):
        return _as_shown(image)
    raise TypeError(
        "image must be one photograph: a path, a PIL image, an (H, W, C) array or a (C, H, W) "
        f"tensor; got {type(image).__name__}."
    )


def _read(path: Path) -> Image.Image:
    try:
        with Image.open(path) as file:
            if max(file.size) > MAX_ASPECT_RATIO * min(file.size):
                raise ValueError(f"it is a strip of {file.width} x {file.height} pixels; crop it")
            if file.format not in ONE_PICTURE_FORMATS and getattr(file, "is_animated", False):
                pages = getattr(file, "n_frames", "several")
                raise ValueError(f"it has {pages} pages or frames. Save one by itself. {AS_ARRAY}")
            # Of 16-bit colours, Pillow keeps the upper 8 bits.
            if re.search(r"RGB[AX]?;16[BLN]", str(file.tile)):
                _check_scale(np.asarray(file)[..., :3].astype(np.uint16) << 8, 65535)
            return _as_shown(file)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist.") from None
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not an image that Pillow reads, like JPEG or PNG.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as a photograph: {error}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ValueError(
            f"An image array must have shape (H, W), (H, W, 3) or (H, W, 4); got {array.shape}."
        )
    white = {"f": 1, "b": 1}.get(array.dtype.kind, 65535 if array.dtype == np.uint16 else 255)
    return Image.fromarray(_to_bytes(array, white))


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image), 1 if image.mode == "F" else 65535))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_bytes(pixels: np.ndarray, white: int) -> np.ndarray:
    """Scales to 8 bits, where Pillow would clip at 255."""
    _check_scale(pixels, white)
    if pixels.dtype == np.uint8:
        return pixels
    return (pixels.astype(np.float32) * (255 / white)).round().astype(np.uint8)


def _check_scale(pixels: np.ndarray, white: int) -> None:
    low, high = float(pixels.min()), float(pixels.max())
    is_too_dark = white > 255 and 0 < high < 2**MOST_UNKNOWN_BITS
    if is_too_dark or not (low >= 0 and high <= white):
        raise ValueError(
            f"The image array of {pixels.dtype} runs from {low:g} to {high:g}, where black is 0 "
            f"and white is {white}. {AS_ARRAY}"
        )
