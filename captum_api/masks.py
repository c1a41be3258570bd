"""Feature masks that group the elements of a signal, an image or a volume."""

from numbers import Integral

import torch
from torch import Tensor

__all__ = ["patch_mask", "superpixel_mask"]

_IMAGES = {4: "(B, C, H, W)"}
_GRIDS = {3: "(B, C, L)", **_IMAGES, 5: "(B, C, D, H, W)"}


def patch_mask(inputs: Tensor, grid: int | tuple[int, ...] = 20) -> Tensor:
    """A grid of windows, patches or blocks, numbered row by row from the top left.

    Where the grid does not divide a side, patches differ in size by one element at most. A side
    with fewer elements than patches gets one patch for each.

    Args:
        inputs: Signals of shape (B, C, L), images (B, C, H, W) or volumes (B, C, D, H, W).
        grid: The number of patches along each side, or one number for all.

    Returns:
        Ids of shape ``(1, 1, *sides)``, on the device of ``inputs``. The channels share them.

    >>> patch_mask(torch.zeros(1, 3, 2, 5), grid=2)
    tensor([[[[0, 0, 0, 1, 1],
              [2, 2, 2, 3, 3]]]])
    >>> patch_mask(torch.zeros(1, 2, 6), grid=3)
    tensor([[[0, 0, 1, 1, 2, 2]]])
    """
    _check_inputs(inputs, _GRIDS)
    sides = inputs.shape[2:]
    counts = tuple(grid) if isinstance(grid, tuple | list) else (grid,) * len(sides)
    if len(counts) != len(sides) or not all(map(_is_count, counts)):
        raise ValueError(
            f"grid must be a whole number of at least 1, or one for each of the {len(sides)} "
            f"side(s) of {_GRIDS[inputs.ndim]}; got {grid!r}. Pass image[None] for one image."
        )
    ids = torch.zeros(1, 1, dtype=torch.int64, device=inputs.device)
    for side, count in zip(sides, map(min, counts, sides), strict=True):
        ids = ids[..., None] * count + torch.arange(side, device=inputs.device) * count // side
    return ids


def superpixel_mask(inputs: Tensor, n_segments: int = 100) -> Tensor:
    """Regions of similar colour, from scikit-image's SLIC, found for each image separately.

    Args:
        inputs: Images of shape (B, C, H, W), normalised or not.
        n_segments: About how many regions an image gets. SLIC often returns somewhat fewer.

    Returns:
        Ids of shape (B, 1, H, W), from 0 without gaps, on the device of ``inputs``.
    """
    _check_inputs(inputs, _IMAGES)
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


def _check_inputs(inputs: Tensor, shapes: dict[int, str]) -> None:
    wanted = " or ".join(shapes.values())
    if not isinstance(inputs, Tensor):
        raise TypeError(
            f"inputs must be a tensor of shape {wanted}; got {type(inputs).__name__}. Pass it as "
            "the model receives it."
        )
    if inputs.ndim not in shapes or inputs.numel() == 0:
        raise ValueError(
            f"inputs must have shape {wanted} and not be empty; got {tuple(inputs.shape)}. Pass "
            "image[None] for one image, and x[:, None] for inputs without a channel."
        )
