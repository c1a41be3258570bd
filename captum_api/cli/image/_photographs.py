"""Find the command's photographs, and read them: as pictures, or as a model's own input."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage.data import chelsea
from torch import Tensor

from ...vision import load_photograph
from .._folder import without_results
from .._inputs import Item, file_item, files_under, keep_only, namer

ARRAY = ".npy"
# Pictures that Pillow may not read, which then fail by name and are not just passed over.
OTHER_PICTURES = (".heic", ".heif", ".avif", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".exr")


def is_picture(file: Path) -> bool:
    suffix = file.suffix.lower()
    kind = Image.registered_extensions().get(suffix)
    return suffix in OTHER_PICTURES or (kind in Image.OPEN and kind not in ("HDF5", "MPEG"))


def list_photographs(paths: list[Path], channels: int, skip: Sequence[Path]) -> list[Item[Path]]:
    """In a lone folder, names are relative to it. A model of many channels takes only arrays."""

    def fits(file: Path) -> bool:
        is_input = file.suffix.lower() == ARRAY or (channels in (1, 3) and is_picture(file))
        return is_input or not os.path.isfile(file)  # What cannot be opened fails by name.

    def under(folder: Path) -> list[Path]:
        kind = f"{'photographs or ' * (channels in (1, 3))}{ARRAY} arrays"
        files = without_results(files_under(folder, skip))
        if not any(map(fits, files)):
            raise ValueError(f"{folder} holds no {kind}.")
        return keep_only(files, fits, folder, kind)

    found = [file for path in paths for file in (under(path) if os.path.isdir(path) else [path])]
    if len(paths) == 1:
        return [file_item(file.relative_to(paths[0]).as_posix(), file) for file in found]
    name_of = namer(paths)
    distinct = {name_of(file): file for file in found}
    return [file_item(file.as_posix(), file, alias) for alias, file in distinct.items()]


def read_photograph(path: Path | None, channels: int) -> Image.Image | Tensor:
    """With no path, scikit-image's cat. An array comes back as a tensor (C, H, W)."""
    if path is not None and path.suffix.lower() == ARRAY:
        return _read_array(path, channels)
    if channels not in (1, 3):
        raise ValueError(
            f"The model takes {channels} channels, which a photograph lacks. Save its input, as it "
            f"is after preprocessing, with numpy.save, and pass that {ARRAY} file."
        )
    return load_photograph(path or chelsea())


def _read_array(path: Path, channels: int) -> Tensor:
    try:
        array = torch.from_numpy(np.load(path, allow_pickle=False).astype(np.float32))
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise ValueError(f"{path} is no array of numbers from numpy.save ({error}).") from error
    array = array[None] if array.ndim == 2 else array
    if array.ndim != 3 or channels not in (array.shape[0], array.shape[2]):
        raise ValueError(
            f"{path} has the shape {tuple(array.shape)}, and the model takes ({channels}, H, W)."
        )
    return array if len(array) == channels else array.movedim(2, 0)
