"""The processes that torchrun starts. They meet a few times, and none waits for one that failed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from ._terminal import describe, is_mistake

T = TypeVar("T")
# A gloo thread needs the GIL to free an exchange's tensors, and torch 2.6 holds the GIL to end a
# group. A barrier owns the work before it, so keeping the barriers leaves the freeing to us.
_barriers: list[Any] = []


def is_shared() -> bool:
    """Whether torchrun started several processes."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def is_first_rank() -> bool:
    return not is_shared() or os.environ["RANK"] == "0"


def shows_progress() -> bool:
    return sys.stderr.isatty() and is_first_rank()


def own_share(work: list[T]) -> list[T]:
    return work[dist.get_rank() :: dist.get_world_size()] if is_shared() else work


@dataclass(frozen=True)
class _Failure:
    message: str
    is_mistake: bool


class _OtherRankError(Exception):
    """Carries a `_Failure` that every rank already knows of."""


@contextmanager
def together() -> Iterator[None]:
    """Around a whole command: a rank that fails brings its error to the next meeting."""
    if not is_shared():
        yield
        return
    # Ranks meet only at the start and the end, so one may wait long for another.
    dist.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield
        gather(None)  # torchrun would end the others as soon as one rank left with status 1.
    except _OtherRankError as error:
        failure = error.args[0]
        raise (ValueError if failure.is_mistake else RuntimeError)(failure.message) from None
    except Exception as error:
        _exchange(_Failure(f"rank {dist.get_rank()}: {describe(error)}", is_mistake(error)))
        raise
    finally:
        dist.destroy_process_group()
        _barriers.clear()


def gather(value: T) -> list[T]:
    """Every rank's value, once all have come this far."""
    values = _exchange(value) if is_shared() else [value]
    for other in values:
        if isinstance(other, _Failure):
            raise _OtherRankError(other)
    return values


def _exchange(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    _barriers.append(dist.barrier(async_op=True))
    _barriers[-1].wait()
    return values
