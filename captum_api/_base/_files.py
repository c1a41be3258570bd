"""Files that a crash cannot leave half written, and the envelope of saved records."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import safetensors.torch
from torch import Tensor

T = TypeVar("T")

_UNSIGNED = "0" * 64


def public_name(path: str | Path) -> str:
    """How results name one file or model: as typed, unless that tells where it lies."""
    is_below = not os.path.isabs(path) and ".." not in Path(path).parts
    return str(path) if is_below else Path(os.path.abspath(path)).name


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A file that is replaced passes on its permissions."""
    path = Path(path)
    part = path.with_name(f".{uuid4().hex}.part")
    try:
        with part.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, part)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        part.unlink(missing_ok=True)


@dataclass(frozen=True)
class RecordFormat:
    """A safetensors file whose header has a format, a version and, under `key`, JSON.

    From version 2, `sha256` is the digest of the whole file with zeros in its own place.
    """

    name: str
    version: int
    key: str

    def write(self, path: str | os.PathLike[str], record: Any, tensors: dict[str, Tensor]) -> None:
        header = {"format": self.name, "version": str(self.version), self.key: json.dumps(record)}
        content = _in_order(safetensors.torch.save(tensors, {**header, "sha256": _UNSIGNED}))
        write_atomically(path, _sign(content, _UNSIGNED, hashlib.sha256(content).hexdigest()))

    def read(self, path: str | os.PathLike[str], build: Callable[[Any, dict[str, Tensor]], T]) -> T:
        """What `build` makes of the JSON and the tensors, for this or an earlier version."""
        content = Path(path).read_bytes()
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = file.metadata() or {}
            if header["format"] != self.name:
                raise ValueError(f"it holds a {header['format']}")
            if "sha256" in header or 1 < int(header["version"]) <= self.version:
                unsigned = _sign(content, header["sha256"], _UNSIGNED)
                if hashlib.sha256(unsigned).hexdigest() != header["sha256"]:
                    raise ValueError("its checksum does not match")
            if int(header["version"]) <= self.version:
                return build(json.loads(header[self.key]), safetensors.torch.load(content))
        except Exception as error:  # Damage can break the reader and `build` in any way.
            writer = f"{self.name.rpartition('.')[2]}.save"
            raise ValueError(
                f"{path} is damaged or was not written by {writer}, so it is not a file that can "
                f"be loaded ({error!r})."
            ) from error
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to version "
            f"{self.version}. Upgrade captum-api."
        )


def _in_order(content: bytes) -> bytes:
    """safetensors shuffles the header, which would give equal records different digests."""
    size = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + size])
    ordered = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return content[:8] + ordered.encode().ljust(size) + content[8 + size :]


def _sign(content: bytes, old: str, new: str) -> bytes:
    return content.replace(f'"sha256":"{old}"'.encode(), f'"sha256":"{new}"'.encode(), 1)
