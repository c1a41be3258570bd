"""Settings of the whole process, which a forward pass changes for as long as it runs."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

Setting = Callable[[], AbstractContextManager]


def among_threads(setting: Setting) -> Setting:
    """The first thread to come enters `setting`, and the last one to go leaves it.

    If each restored what it had found, the second would restore the first one's change.
    """
    lock, held, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                held.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    held.close()

    return shared


@contextmanager
def _turned_off(was_on: bool, turn: Callable[[bool], None]) -> Iterator[None]:
    turn(False)
    try:
        yield
    finally:
        turn(was_on)


_mha, _cudnn = torch.backends.mha, torch.backends.cudnn
_eager_stance = among_threads(lambda: torch.compiler.set_stance("force_eager"))
_unfused = among_threads(
    lambda: _turned_off(_mha.get_fastpath_enabled(), _mha.set_fastpath_enabled)
)
without_cudnn = among_threads(
    lambda: _turned_off(_cudnn.enabled, lambda on: setattr(_cudnn, "enabled", on))
)


def uncompiled() -> AbstractContextManager:
    """Compiled models run as plain Python. Where there is none, the slow import is spared."""
    return _eager_stance() if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def eagerly() -> Iterator[None]:
    """Compiled code and fused attention would miss the hooks, or show them nested tensors."""
    with _unfused(), uncompiled():
        yield
