"""One forward pass, kept so that what comes before a layer need not run again."""

import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils import _pytree as pytree

from ._evaluation import forward_mode
from ._model import Model, as_output_tensor, unwrap
from ._sites import Site
from ._switches import among_threads, eagerly


class Kept:
    """A value that is handed to the model again and again, though the model may write into it."""

    def __init__(self, value: Any, rows: int) -> None:
        self._parts, self._structure = pytree.tree_flatten(value)
        self._originals = {
            place: part.detach().clone()
            for place, part in enumerate(self._parts)
            if isinstance(part, Tensor)
        }
        self._parts = [self._originals.get(place, part) for place, part in enumerate(self._parts)]
        self._versions: dict[int, int] = {}
        self._rows = rows

    def __call__(self, copies: int | None) -> Any:
        """The value for `copies` stacked batches, or for None as it was, at no cost."""
        parts = list(self._parts)
        for place, original in self._originals.items():
            if copies and original.shape[:1] == (self._rows,):
                parts[place] = torch.cat([original] * copies)
            else:
                parts[place] = self._unchanged(place)
        return pytree.tree_unflatten(parts, self._structure)

    def _unchanged(self, place: int) -> Tensor:
        """A copy, made anew only if the last one was written into."""
        if self._versions.get(place) != self._parts[place]._version:
            self._parts[place] = self._originals[place].clone()
            self._versions[place] = self._parts[place]._version
        return self._parts[place]


@dataclass(frozen=True)
class Recording:
    """What one forward pass showed of a site.

    Attributes:
        turn: How many of the recorded sites the model reached before it.
        activations: The site's tensors.
        earlier: The outermost calls that ended before the layer began, with their results.
        own: The layer's result, if the site is its output.
    """

    site: Site
    turn: int
    activations: tuple[Tensor, ...]
    earlier: list[tuple[nn.Module, Kept]]
    own: Kept | None

    @contextmanager
    def replayed(self, copies: int | None) -> Iterator[None]:
        """For one forward pass, the recorded calls return their results without running."""
        results: dict[nn.Module, deque[Kept]] = defaultdict(deque)
        for module, result in self.earlier:
            results[module].append(result)
        with ExitStack() as stack:
            for module, queue in results.items():
                # A recorded result includes the work of the module's hooks, so they go too.
                stack.enter_context(_answering(module, "_call_impl", queue, copies))
            if self.own is not None:
                stack.enter_context(
                    _answering(self.site.layer, "forward", deque([self.own]), copies)
                )
            yield


@contextmanager
def _answering(
    module: nn.Module, name: str, queue: deque[Kept], copies: int | None
) -> Iterator[None]:
    """The method `name` answers from the queue. A module may be shared, so later calls run."""
    method, attributes = getattr(module, name), vars(module)
    was_own = name in attributes
    attributes[name] = lambda *a, **k: queue.popleft()(copies) if queue else method(*a, **k)
    try:
        yield
    finally:
        if was_own:
            attributes[name] = method
        else:
            del attributes[name]


@contextmanager
def watching_calls(
    began: Callable[[nn.Module], None],
    ended: Callable[[nn.Module, Any], None],
    before_hooks: bool = False,
) -> Iterator[None]:
    """Reports this thread's calls of any module, since a function hides which ones it uses.

    `ended` gets the result as the module's own hooks leave it, or else as they find it.
    """
    thread, hooked = threading.get_ident(), set()

    def before(module: nn.Module, _: Any) -> None:
        if threading.get_ident() != thread or isinstance(module, torch.jit.ScriptModule):
            return
        if isinstance(module, nn.DataParallel) and len(module.device_ids) > 1:
            raise ValueError(
                "DataParallel runs copies of each layer on several devices, and they cannot be "
                "told apart. Pass the model inside it, model.module."
            )
        if module not in hooked:
            hooked.add(module)
            hooks.enter_context(module.register_forward_hook(after, prepend=before_hooks))
        began(module)

    def after(module: nn.Module, _: Any, output: Any) -> None:
        if threading.get_ident() == thread:
            ended(module, output)

    with ExitStack() as hooks, _without_warning_of_hooks():
        hooks.enter_context(register_module_forward_pre_hook(before))
        yield


@among_threads
@contextmanager
def _without_warning_of_hooks() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using `torch.compile.* global hooks")
        yield


def read_sites(
    model: Model, inputs: Sequence[Tensor], sites: Sequence[Site]
) -> tuple[list[tuple[Tensor, ...]], Tensor]:
    """The activations at each site and the model's output, from one forward pass."""
    found, output = _read_in_order(model, inputs, sites)
    return [found[site] for site in sites], output


def _read_in_order(
    model: Model, inputs: Sequence[Tensor], sites: Sequence[Site]
) -> tuple[dict[Site, tuple[Tensor, ...]], Tensor]:
    found: dict[Site, tuple[Tensor, ...]] = {}

    def keep(site: Site, activations: tuple[Tensor, ...]) -> None:
        found[site] = tuple(tensor.detach().clone() for tensor in activations)

    with ExitStack() as stack, forward_mode(), eagerly():
        for site in sites:
            stack.enter_context(site.edited(partial(keep, site), len(inputs[0])))
        output = as_output_tensor(unwrap(model([tensor.clone() for tensor in inputs], 1)))
    return found, output.detach()


def record(
    model: Model, inputs: Sequence[Tensor], sites: Sequence[Site]
) -> tuple[list[Recording], Tensor]:
    """A recording for each site and the model's output, from one forward pass."""
    waiting = {site.layer for site in sites}
    finished: list[tuple[nn.Module, Kept]] = []
    starts: list[int] = []
    earlier: dict[nn.Module, list[tuple[nn.Module, Kept]]] = {}
    own: dict[nn.Module, Kept] = {}

    def began(module: nn.Module) -> None:
        starts.append(len(finished))
        if module in waiting:
            earlier[module] = list(finished)

    def ended(module: nn.Module, output: Any) -> None:
        del finished[starts.pop() :]  # A call's result stands for the calls inside it.
        if waiting:
            finished.append((module, Kept(output, len(inputs[0]))))
        if module in waiting:
            own[module] = finished[-1][1]
            waiting.remove(module)

    with watching_calls(began, ended):
        found, output = _read_in_order(model, inputs, sites)

    def recording(site: Site) -> Recording:
        result = None if site.at_input else own.get(site.layer)
        turn = list(found).index(site)
        return Recording(site, turn, found[site], earlier.get(site.layer, []), result)

    return list(map(recording, sites)), output
