"""Feature masks that group an image's pixels."""

from numbers import Integral

import torch
from torch import Tensor

__all__ = ["patch_mask", "superpixel_mask"]


def patch_mask(inputs: Tensor, grid: int | tuple[int, int] = (20, 20)) -> Tensor:
    """A grid of rectangular patches, numbered row by row from the top left.

    Where the grid does not divide the image, patches differ in size by one pixel at most. A side
    with fewer pixels than patches gets one patch a pixel.

    Args:
        inputs: Images of shape (B, C, H, W).
        grid: The number of rows and columns, or one number for both.

    Returns:
        Ids of shape (1, 1, H, W), on the device of ``inputs``.

    >>> patch_mask(torch.zeros(1, 3, 2, 5), grid=2)
    tensor([[[[0, 0, 0, 1, 1],
              [2, 2, 2, 3, 3]]]])
    """
    _check_images(inputs)
    counts = tuple(grid) if isinstance(grid, tuple | list) else (grid, grid)
    if len(counts) != 2 or not all(map(_is_count, counts)):
        raise ValueError(
            f"grid must be a whole number of at least 1, or (rows, columns); got {grid!r}."
        )
    height, width = inputs.shape[-2:]
    rows, columns = min(counts[0], height), min(counts[1], width)
    row = torch.arange(height, device=inputs.device) * rows // height
    column = torch.arange(width, device=inputs.device) * columns // width
    return (row[:, None] * columns + column)[None, None]


def superpixel_mask(inputs: Tensor, n_segments: int = 100) -> Tensor:
    """Regions of similar colour, from scikit-image's SLIC, found for each image separately.

    Args:
        inputs: Images of shape (B, C, H, W), normalised or not.
        n_segments: About how many regions an image gets. SLIC often returns somewhat fewer.

    Returns:
        Ids of shape (B, 1, H, W), from 0 without gaps, on the device of ``inputs``.
    """
    _check_images(inputs)
    if not _is_count(n_segments):
        raise ValueError(f"n_segments must be a whole number of at least 1; got {n_segments!r}.")
    images = inputs.detach().cpu().float()
    if not images.isfinite().all():
        raise ValueError("inputs holds NaN or infinity, which has no colour; use patch_mask.")
    masks = [_superpixels(image, n_segments) for image in images]
    return torch.stack(masks)[:, None].to(inputs.device)


def _superpixels(image: Tensor, n_segments: int) -> Tensor:
    from skimage.segmentation import slic

    # SLIC measures three channels in Lab, on a scale of 100, and any other number on a scale of 1.
    compactness = 20.0 if len(image) == 3 else 0.2
    pixels = image.permute(1, 2, 0).contiguous().numpy()
    labels = slic(pixels, n_segments, compactness, channel_axis=-1)
    return torch.from_numpy(labels).unique(return_inverse=True)[1]


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _check_images(inputs: Tensor) -> None:
    if not isinstance(inputs, Tensor):
        raise TypeError(
            f"inputs must be a tensor of shape (B, C, H, W); got {type(inputs).__name__}. "
            "Pass the image as the model receives it."
        )
    if inputs.ndim != 4 or inputs.numel() == 0:
        raise ValueError(
            f"inputs must have shape (B, C, H, W) and not be empty; got {tuple(inputs.shape)}. "
            "Pass image[None] for one image."
        )
