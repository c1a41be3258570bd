"""Run any preprocessing, and work out from it the crop that the model sees, and baselines."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._base import listed
from ._photograph import load_photograph

# Black, white, and a colour whose red, green and blue rise in that order.
SWATCHES = ((0, 0, 0), (255, 255, 255), (0, 128, 255))
MAX_SWATCH_SIDE = 1024
# Resampling takes pixels this far beyond black and white, as a share of the range.
SLACK = 0.25
# Normalised pixels stay below this, and those of a photograph on a scale to 255 do not.
MOST_NORMALISED = 16
BASELINES = ("zero", "black", "mean", "blur")
# The blur's standard deviation, as a share of the short side: 14 pixels of 224.
BLUR_SHARE = 1 / 16


Form = Image.Image | np.ndarray | Tensor


def forms_of(image: Any) -> Iterator[tuple[str, Form]]:
    """The ways in which a preprocessing and its model may take an image, by name, in order.

    An array that is not RGB is first offered with its own channels.
    """
    if isinstance(image, Tensor):
        yield "a tensor", _checked_tensor(image)
        return
    if isinstance(image, np.ndarray) and image.size and image.ndim in (2, 3):
        are_bytes = image.dtype.kind == "i" and 0 <= image.min() <= image.max() <= 255
        array = np.atleast_3d(image).astype(np.uint8 if are_bytes else image.dtype)
        if (bands := array.shape[2]) != 3:
            yield "an array", array
            yield "a tensor", torch.from_numpy(array).permute(2, 0, 1)
        if bands == 4:  # As RGBA, Pillow would mix the fourth band into the others as it resizes.
            planes = [load_photograph(array[..., band]).convert("L") for band in range(bands)]
            yield "a picture of 4 bands", Image.merge("CMYK", planes)
        if bands == 1:
            yield "a grey picture", load_photograph(array).convert("L")
    yield "an RGB picture", (photograph := load_photograph(image))
    yield "a grey picture", photograph.convert("L")


def preprocess_image(
    image: Form, preprocess: Callable[..., Any]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The input (1, C, H, W), the same as an (H, W, 3) picture, and black's input (1, C, 1, 1).

    Plain colours are preprocessed too. They show how to undo the normalisation. Of an image that
    came normalised, black is not known.
    """
    inputs = _apply(preprocess, image)
    if isinstance(image, Image.Image) and image.mode == "CMYK" and inputs.shape[1] != 4:
        raise ValueError("preprocess does not keep the 4 bands.")
    black, white, ramp = (_centre(_apply(preprocess, _swatch(image, one))) for one in SWATCHES)
    is_normalised = not isinstance(image, Image.Image) and image.min() < -SLACK * _white(image)
    picture = _undo_normalisation(inputs, black, white, ramp)
    return inputs, picture, None if is_normalised else black


def _checked_tensor(image: Tensor) -> Tensor:
    is_channels_last = image.ndim > 2 and image.shape[-1] in (1, 3, 4) and image.shape[-3] > 4
    if image.ndim < 3 or image.shape[:-3] not in ((), (1,)) or is_channels_last:
        raise ValueError(
            "An image tensor must be one photograph of shape (C, H, W), with its channels first; "
            f"got {tuple(image.shape)}."
        )
    return image.detach().reshape(image.shape[-3:]).clone()


def _white(image: np.ndarray | Tensor) -> float:
    is_float = image.is_floating_point() if isinstance(image, Tensor) else image.dtype.kind == "f"
    if not is_float:
        return 65535 if str(image.dtype).endswith("uint16") else 255
    peak = float(image.max())
    return 1 if peak <= 1 + SLACK else peak if peak < MOST_NORMALISED else 255


def _swatch(like: Form, colour: tuple[int, int, int]) -> Form:
    if isinstance(like, Image.Image):
        width, height = (min(side, MAX_SWATCH_SIDE) for side in like.size)
        return Image.new(like.mode, (width, height), (colour * 2)[: len(like.getbands())])
    pixel = np.resize(colour, like.shape[0 if isinstance(like, Tensor) else 2]) * _white(like) / 255
    if isinstance(like, np.ndarray):
        return np.full_like(like, pixel)
    return torch.from_numpy(pixel).to(like).view(-1, 1, 1).expand_as(like).clone()


def _apply(preprocess: Callable[..., Any], image: Form) -> Tensor:
    if any(kind.__module__.startswith("transformers.") for kind in type(preprocess).__mro__):
        result = preprocess(images=image, return_tensors="pt")
    else:
        result = preprocess(image)
    if isinstance(result, Mapping):
        others = [key for key in result if key != "pixel_values"]
        result = result.get("pixel_values", result)
        if others and isinstance(result, Tensor) and result.ndim == 3 and len(result) == 1:
            raise ValueError(
                f"preprocess returns a sequence of patches with {listed(others)}, and not an "
                "image. Wrap the model so that it takes images (B, C, H, W) and cuts them itself."
            )
    if not isinstance(result, Tensor) or not result.is_floating_point():
        got = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise TypeError(f"preprocess must return a float tensor; got {got}. Add ToTensor() to it.")
    if result.ndim < 3 or result.shape[:-3] not in ((), (1,)):
        raise ValueError(
            f"preprocess must return one image of shape (C, H, W); got {tuple(result.shape)}."
        )
    return result.detach().as_subclass(Tensor).reshape(1, *result.shape[-3:])


def _centre(images: Tensor) -> Tensor:
    """The middle pixel, which no padding reaches."""
    return images[:, :, images.shape[2] // 2, images.shape[3] // 2, None, None]


def _undo_normalisation(inputs: Tensor, black: Tensor, white: Tensor, ramp: Tensor) -> Tensor:
    pixels = ((inputs - black) / (white - black))[0]
    if not pixels.isfinite().all() or pixels.min() < -SLACK or pixels.max() > 1 + SLACK:
        # Each image is scaled by its own statistics, or it came normalised.
        pixels = ((inputs - inputs.min()) / (inputs.max() - inputs.min()))[0].nan_to_num(0.5)
    elif len(pixels) == 3:
        # Some models take blue first.
        pixels = pixels[((ramp - black) / (white - black)).flatten().argsort(stable=True)]
    if len(pixels) != 3:
        pixels = pixels.mean(0).expand(3, -1, -1)
    return (255 * pixels.clamp(0, 1)).round().to("cpu", torch.uint8).permute(1, 2, 0).contiguous()


def named_baseline(name: str, inputs: Tensor, black: Tensor | None) -> Tensor:
    if name == "zero":
        return torch.zeros_like(inputs)
    if name == "black":
        if black is None:
            raise ValueError(
                "The image came normalised, so its black is not known. Pass it as it was before, "
                "with the normalisation as preprocess, or choose another baseline."
            )
        return black.to(inputs).expand_as(inputs).clone()
    if name == "mean":
        return inputs.mean((2, 3), keepdim=True).expand_as(inputs).clone()
    if name == "blur":
        return blurred(inputs, BLUR_SHARE * min(inputs.shape[2:]))
    raise ValueError(f"baselines must be one of {BASELINES}, a number or a tensor; got {name!r}.")


def blurred(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur, with the weights renormalised at the borders."""
    rows, columns = (_gaussian_weights(side, sigma).to(images) for side in images.shape[2:])
    return rows @ images @ columns.T


def _gaussian_weights(size: int, sigma: float) -> Tensor:
    positions = torch.arange(size)
    return torch.softmax(-0.5 * ((positions[:, None] - positions) / sigma) ** 2, dim=1)
