"""Finds a model's heads by watching it compute, since the modules' names vary."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..explanation.subjects import Heads
from ..game import Parts, forward_mode

_PRODUCTS = ("matmul", "__matmul__", "bmm", "einsum")
_CROSS = re.compile("cross|EncDec|encoder_attn", re.IGNORECASE)
# Within a block. Some have no module around the MLP, and then its last layer stands for it.
_MLP = re.compile(
    r"(.*\.)?(mlp|ffn|feed_forward|DenseReluDense|block_sparse_moe|fc2)|output\.dense"
)
_BY_HAND = (
    "Name the layers yourself, as in `LayerInteractionShapleySampling(model, [layer, layer])"
    ".explain(inputs, layer_mask=[mask, mask], attribute_to_layer_input=True)`."
)
_FUSED = (
    "nn.MultiheadAttention reads the weights of its out_proj without calling it, so no hook can "
    "reach its heads. For a ViT, take timm's or that of transformers."
)


class Found(NamedTuple):
    """The parts in the order of their computation, the features' names, and how they lie."""

    parts: list[Parts]
    names: list[str]
    subject: Heads


class _Watch(TorchFunctionMode):
    """Sees each attention's result, and confirms the module that gets its heads side by side.

    `projections` holds the names of those modules, in the order of their calls, with their heads.
    """

    def __init__(self) -> None:
        super().__init__()
        self.projections: list[tuple[str, int]] = []
        self.attentions = self.fused = 0
        self.taken: dict[str, int] = {}  # By each module with weights, how many tensors.
        self._weights: int | None = None
        self._mixed: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        sizes = [arg.numel() for arg in args if isinstance(arg, Tensor)]
        self.fused += name == "multi_head_attention_forward"
        if name == "softmax" and result.ndim > 2:
            self._weights = result.numel()
        elif name == "scaled_dot_product_attention" or (
            name in _PRODUCTS and self._weights in sizes
        ):
            # Of one example: (heads, positions, width), after any windows.
            self._mixed = result.reshape(-1, *result.shape[-3:]) if result.ndim > 2 else None
            self._weights, self.attentions = None, self.attentions + 1
        return result

    def enters(self, name: str, _: nn.Module, args: tuple[Any, ...], kwargs: Any) -> None:
        self.taken[name] = sum(map(torch.is_tensor, (*args, *kwargs.values())))
        if self._mixed is None or self.taken[name] != 1 or not (args and torch.is_tensor(args[0])):
            return
        side_by_side = self._mixed.transpose(1, 2).flatten(2).flatten(0, 1).to(args[0])
        if args[0].ndim > 1 and torch.equal(args[0].flatten(0, -2), side_by_side):
            self.projections.append((name, self._mixed.shape[1]))
            self._mixed = None


def find_heads(model: nn.Module, call: Callable[[], object], count: int, mlps: bool) -> Found:
    """`call` runs the model on one of the `count` examples."""
    watch = _watched(model, call)
    heads = dict(watch.projections)
    # Layers are of one kind if their names differ only in numbers.
    kind_of = {name: re.sub(r"\d+", "#", name) for name in heads}
    titles = _titles(list(dict.fromkeys(kind_of.values())))
    blocks = {name: _block(name, kind_of) for name in heads}
    by_kind = {kind: [name for name in heads if kind_of[name] == kind] for kind in titles}
    rows = {name: (titles[k], i) for k, own in by_kind.items() for i, name in enumerate(own)}
    names = [f"{title}{i}.{h}" for name, (title, i) in rows.items() for h in range(heads[name])]
    starts = dict(zip(rows, accumulate(map(heads.__getitem__, rows), initial=0), strict=False))
    parts, mlp_rows = [], []
    for block in dict.fromkeys(blocks.values()):
        module, inside = model.get_submodule(block), [n for n in heads if blocks[n] == block]
        for name in inside:
            features = range(starts[name], starts[name] + heads[name])
            parts.append(Parts(model.get_submodule(name), True, features, module))
        if mlps:
            mlp = model.get_submodule(_mlp(block, watch.taken))
            parts.append(Parts(mlp, False, range(len(names), len(names) + 1), module))
            names.append("{}mlp {}".format(*rows[inside[0]]))
            mlp_rows.append(list(rows).index(inside[0]))
    subject = Heads(
        layer_names=[f"{title}{i}" for title, i in rows.values()],
        head_counts=[heads[name] for name in rows],
        mlp_layers=mlp_rows,
        n_examples=count,
    )
    return Found(parts, names, subject)


def _watched(model: nn.Module, call: Callable[[], object]) -> _Watch:
    watch = _Watch()
    with ExitStack() as hooks, forward_mode():
        for name, module in model.named_modules():
            if name and next(module.parameters(), None) is not None:
                enters = partial(watch.enters, name)
                hooks.enter_context(module.register_forward_pre_hook(enters, with_kwargs=True))
        with watch:
            call()
    unseen = (
        "The model computes no attention whose heads go side by side into a module. If it has "
        "heads, load it with attn_implementation='sdpa' or 'eager'."
    )
    if not watch.projections:
        raise ValueError(f"No heads were found. {_FUSED if watch.fused else unseen} {_BY_HAND}")
    ((name, calls),) = Counter(name for name, _ in watch.projections).most_common(1)
    if calls > 1:
        raise ValueError(
            f"{name} is called {calls} times in one forward pass, so its heads are ambiguous. "
            "Pass a model whose layers each run once."
        )
    if missed := watch.attentions + watch.fused - len(watch.projections):
        warnings.warn(
            f"The heads of {missed} attention layer(s) cannot be reached, and stay as they are.",
            stacklevel=4,
        )
    return watch


def _titles(kinds: list[str]) -> dict[str, str]:
    """Where there are several kinds, a word for each, such as "encoder"."""

    def title(kind: str) -> str:
        own = (w for w in kind.split(".") if not all(w in other.split(".") for other in kinds))
        return "cross" if _CROSS.search(kind) else next(own, kind)

    if len(kinds) == 1:
        return {kinds[0]: ""}
    words = list(map(title, kinds))
    return {k: f"{w if words.count(w) == 1 else k} " for k, w in zip(kinds, words, strict=True)}


def _block(name: str, kind_of: dict[str, str]) -> str:
    """The outermost member of a list that holds this layer and no other of its kind."""
    others = [other for other, kind in kind_of.items() if kind == kind_of[name] and other != name]
    around = (name[: match.end()] for match in re.finditer(r"\b\d+\.", name))
    return next((b[:-1] for b in around if not any(o.startswith(b) for o in others)), name)


def _mlp(block: str, taken: dict[str, int]) -> str:
    """One that takes a second tensor adds it, as a residual. Its last layer then stands for it."""
    for name, tensors in taken.items():
        if name.startswith(f"{block}.") and _MLP.fullmatch(name[len(block) + 1 :]):
            inside = [other for other in taken if other.rpartition(".")[0] == name]
            return inside[-1] if tensors > 1 and inside else name
    raise ValueError(f"No MLP was found in {block}. Pass mlps=False. {_BY_HAND}")
