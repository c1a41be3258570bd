"""How many perturbations go into one call, and what happens when memory runs out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._switches import uncompiled

# On a CPU, larger batches are no faster: past 32 MiB, each tensor is mapped afresh.
_CPU_LARGEST_TENSOR = 30 * 2**20
_CPU_SAVED_FOR_BACKWARD = 384 * 2**20
_CPU_ROWS = 8192
# Some CUDA kernels take no more rows, and some index their elements with 32 bits.
_CUDA_ROWS, _CUDA_ELEMENTS = 65_535, 2**31 - 1
# The least that an input element is taken to cost, for models whose work is hidden from Python,
# such as TorchScript. An integer is likely to be a token that becomes an embedding.
_FLOAT_BYTES, _INTEGER_BYTES = 16, 2048
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",  # Windows
    "status_alloc_failed",  # cuBLAS, cuDNN 8
    "allocation_failed",  # cuDNN 9
    "unable to find a valid cudnn algorithm",  # none fits the workspace
    "unable to find an engine",
    "invalid buffer size",  # MPS
)


@dataclass
class Footprint:
    """Bytes that one call allocates: its largest tensor, and all its tensors together."""

    largest: int
    total: int

    @property
    def as_input_elements(self) -> int:
        """The size of an input that is taken to cost as much."""
        return self.total // (16 * _FLOAT_BYTES)


class _Recorder(TorchFunctionMode):
    def __init__(self, footprint: Footprint) -> None:
        super().__init__()
        self.footprint = footprint

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is Tensor.float:  # A weight that is widened does not grow with the batch.
            return result
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, Tensor) and _is_new(tensor, args):
                size = tensor.numel() * tensor.element_size()
                self.footprint.largest = max(self.footprint.largest, size)
                self.footprint.total += size
        return result


def _is_new(tensor: Tensor, args: Sequence[object]) -> bool:
    return tensor._base is None and not (args and tensor is args[0])


@contextmanager
def record_footprint(inputs: Sequence[Tensor]) -> Iterator[Footprint]:
    """Measures sizes and not times, so that a seed gives the same batches on every run."""
    least = sum(
        tensor.numel() * (_FLOAT_BYTES if tensor.is_floating_point() else _INTEGER_BYTES)
        for tensor in inputs
    )
    footprint = Footprint(largest=least, total=0)
    with uncompiled(), _Recorder(footprint):
        yield footprint
    footprint.total = max(footprint.total, 16 * least)


def fitting_size(footprint: Footprint, inputs: Sequence[Tensor], *, backward: bool) -> int:
    """How many perturbations to stack, given the footprint of one."""
    device = inputs[0].device
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused
        needed = 4 * footprint.largest + (footprint.total if backward else 0)
        # The largest tensor is taken to hold 16-bit numbers.
        rows, elements = _CUDA_ROWS // len(inputs[0]), 2 * _CUDA_ELEMENTS // footprint.largest
        # A power of two, so that a small change in free memory leaves the batches as they are.
        return 1 << max(0, min(free * 3 // 4 // needed, rows, elements).bit_length() - 1)
    size = min(_CPU_ROWS // len(inputs[0]), _CPU_LARGEST_TENSOR // footprint.largest)
    if backward:
        size = min(size, _CPU_SAVED_FOR_BACKWARD // footprint.total)
    return max(size, 1)


@dataclass
class Batches:
    """Runs work in batches. A size that the library chose is halved when memory runs out."""

    size: int
    automatic: bool

    def run(self, count: int, work: Callable[[int, int], None]) -> None:
        start = 0
        while start < count:
            stop = min(start + self.size, count)
            try:
                work(start, stop)
                start = stop
            except (RuntimeError, MemoryError) as error:
                if not (self.automatic and stop - start > 1 and is_out_of_memory(error)):
                    raise
                self.size = (stop - start) // 2


def choose_batches(
    footprint: Footprint | None, inputs: Sequence[Tensor], size: int | None, *, backward: bool
) -> Batches:
    """Batches of this size, or for None of one that fits the footprint of a single perturbation."""
    if size or footprint is None:
        return Batches(size or 1, automatic=False)
    return Batches(fitting_size(footprint, inputs, backward=backward), automatic=True)


def is_out_of_memory(error: BaseException) -> bool:
    typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return typed or any(sign in str(error).lower() for sign in _OUT_OF_MEMORY)
