"""Calls a model on some of its examples, and reads one number for each."""

import operator
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .._base import agree
from .._task import weight_of
from ..game import Model, eagerly, forward_mode, unwrap
from ._inputs import Arguments, arguments_of, matched, takes, unpadded, writes_text

_MOST_TRIED_ROWS = 64
_SCORE = "Pass score=, such as `lambda output: output.logits[:, position, token]`."


class Reading:
    """The `Examples` of a game. The arguments are those of `explain_heads`.

    Attributes:
        target, against: An index for each example, or None.
    """

    def __init__(
        self, model: Any, inputs: Any, baselines: Any, score: Callable[[Any], Tensor] | None
    ) -> None:
        self.module = model = _reachable(model)
        self.model, self._score = Model(model, None), score
        self.target: Tensor | None = None
        self.against: Tensor | None = None
        given = arguments_of("inputs", inputs)
        self._inputs = unpadded(model, given, in_place=score is not None)
        first = next(iter(self._inputs.values()))
        self.count, self.has_baselines = len(first), baselines is not None
        self._device = first.device if weight_of(model).is_meta else weight_of(model).device
        self.sample = first[:1].to(self._device)
        self._added = self._more_arguments()
        if self.has_baselines:
            if isinstance(baselines, Tensor) and "attention_mask" in given:
                baselines = _padded_like(given, baselines)
            own = unpadded(model, arguments_of("baselines", baselines), in_place=score is not None)
            self._baselines = matched(own, self._inputs)

    def output(self, index: Tensor, *, of_baselines: bool = False) -> Any:
        """The model's own. Unless there is a `score`, it has logits for the last token only."""

        def rows(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            is_batched = value.shape[:1] == (self.count,)
            return (value[index.to(value.device)] if is_batched else value).to(self._device)

        def last_token(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return self._at_last(args[0], index)[:, None], *args[1:]

        arguments = (self._baselines if of_baselines else self._inputs) | self._added
        by_position = [rows(value) for key, value in arguments.items() if isinstance(key, int)]
        by_name = {key: rows(value) for key, value in arguments.items() if isinstance(key, str)}
        with ExitStack() as hooks, eagerly():
            is_read_once = self._score is None and writes_text(self.module)
            if is_read_once and (head := self.module.get_output_embeddings()) is not None:
                hooks.enter_context(head.register_forward_pre_hook(last_token))
            return self.model.precision.run(partial(self.module, *by_position, **by_name))

    def scores(self, index: Tensor, *, of_baselines: bool = False) -> Tensor:
        if self._score is not None:
            scores = self._score(self.output(index, of_baselines=of_baselines))
            if not isinstance(scores, Tensor) or scores.shape not in [index.shape, (len(index), 1)]:
                got = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
                raise ValueError(
                    f"score returned {got} for {len(index)} row(s). Return a tensor with a number "
                    "for each row."
                )
            return scores.flatten()
        logits = self._logits(index, of_baselines)
        columns = [one[index] for one in (self.target, self.against) if one is not None]
        chosen = logits.gather(1, torch.stack(columns, 1).to(logits.device))
        return chosen[:, 0] - chosen[:, 1:].sum(1)

    def scores_rows_alike(self) -> bool:
        """A `score` that holds a target for each example does not, or fails on one row more."""
        if self._score is None:
            return True
        rows = min(self.count + 1, _MOST_TRIED_ROWS)

        def repeated(tensor: Tensor) -> Tensor:
            return tensor.expand(rows, *tensor.shape[1:]) if tensor.shape[:1] == (1,) else tensor

        scores = self._score(pytree.tree_map_only(Tensor, repeated, self.first_output())).flatten()
        return agree(scores, scores[:1].expand(rows), scores)

    def first_output(self) -> Any:
        return self.output(torch.zeros(1, dtype=torch.int64, device="cpu"))

    @forward_mode()
    def aim(self, target: Any, against: Any) -> None:
        """Without a target, each example's largest logit is explained."""
        each = torch.arange(self.count, device="cpu")[:, None]
        columns = self._logits(each[0]).shape[1]
        if target is None:
            target = [int(self._logits(index).argmax()) for index in each]
        self.target = self._indices("target", target, columns)
        self.against = None if against is None else self._indices("against", against, columns)
        if self.against is not None and torch.equal(self.target, self.against):
            raise ValueError("against is the target itself, so the score is 0. Pass another.")

    def _indices(self, name: str, given: Any, columns: int) -> Tensor:
        given = given.reshape(-1).tolist() if hasattr(given, "reshape") else given
        listed = list(given) if isinstance(given, list | tuple) else [given]
        try:
            indices = list(map(operator.index, listed))
        except TypeError:
            raise TypeError(
                f"{name} holds something other than whole numbers. Pass the id of one token or "
                "class, such as tokenizer.encode(' Mary')[-1], or a list with one for each example."
            ) from None
        if len(indices) not in (1, self.count):
            raise ValueError(
                f"{name} has {len(indices)} ids for {self.count} example(s). Pass one, or one for "
                "each."
            )
        if outside := [index for index in indices if not 0 <= index < columns]:
            raise ValueError(
                f"{name} holds {outside[0]}, outside the model's {columns:,} tokens or classes. "
                f"Pass ids from 0 to {columns - 1}."
            )
        return torch.tensor(indices, device="cpu").expand(self.count)

    def _logits(self, index: Tensor, of_baselines: bool = False) -> Tensor:
        logits = unwrap(self.output(index, of_baselines=of_baselines))
        if not isinstance(logits, Tensor):
            raise TypeError(f"The model returns a {type(logits).__name__} without logits. {_SCORE}")
        # A model of transformers that writes no text, as a masked one, is not read at its end.
        if logits.ndim == 3 and writes_text(self.module) == hasattr(self.module, "can_generate"):
            logits = self._at_last(logits, index)
        if logits.ndim > 2:
            raise ValueError(
                f"The logits have the shape {tuple(logits.shape)}, and nothing says at which "
                f"position to read them. {_SCORE}"
            )
        return logits.reshape(len(index), -1)

    def _at_last(self, states: Tensor, index: Tensor) -> Tensor:
        is_decoder = "decoder_input_ids" in self._inputs | self._added
        mask = self._inputs.get("decoder_attention_mask" if is_decoder else "attention_mask")
        if mask is None or mask.ndim != 2 or states.shape[1] == 1:
            return states[:, -1]
        # From the end, since a model may put tokens of its own in front.
        behind = (mask[index.to(mask.device)] != 0).flip(1).byte().argmax(1).to(states.device)
        return states[torch.arange(len(states), device=states.device), -1 - behind]

    def _more_arguments(self) -> Arguments:
        config, added = getattr(self.module, "config", None), Arguments()
        if takes(self.module, "use_cache") or (config is not None and writes_text(self.module)):
            added["use_cache"] = False
        has_decoder = getattr(config, "is_encoder_decoder", False)
        if has_decoder and writes_text(self.module) and "decoder_input_ids" not in self._inputs:
            start = self.module.generation_config.decoder_start_token_id
            if start is None:
                raise ValueError("The decoder has no start token. Add decoder_input_ids to inputs.")
            added["decoder_input_ids"] = torch.full((self.count, 1), start)
        return added


def _padded_like(inputs: Arguments, baselines: Tensor) -> Any:
    """A lone tensor takes the place of the inputs' first, beside their mask."""
    name, first = next(iter(inputs.items()))
    return inputs | {name: baselines} if baselines.shape == first.shape else baselines


def _reachable(model: Any) -> Any:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"model is a {type(model).__name__}, in which no hook can be set. Pass the nn.Module "
            "itself, and what to read of its output as score=."
        )
    if any(isinstance(one, nn.DataParallel) and len(one.device_ids) > 1 for one in model.modules()):
        raise ValueError(
            "DataParallel runs copies of each head on several devices, where hooks cannot follow "
            "them. Pass the model inside it, model.module."
        )
    is_offloaded = any(hasattr(one, "_hf_hook") for one in model.modules())
    if not is_offloaded and any(weight.is_meta for weight in model.parameters()):
        raise ValueError(
            "Some of the model's weights are on the meta device, where hooks find no numbers. Load "
            "it onto real devices."
        )
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    return model
