"""One call from a transformer and some prompts to what each of its heads is worth."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .._base import check_count
from .._task import task_settings
from ..estimators import Preferences, Ranks, estimate
from ..explanation import Explanation
from ..game import GateGame
from ._finding import find_heads
from ._reading import Reading

_PREFERENCES = Preferences(exact=2**8, evaluations=264, walks=(4, 24), checks=1, slopes=True)
# Four walks of so many, and each head left out, take less time in GPT-2 than patching both ways.
_LEAST_KEPT, _KEPT_SHARE = 64, 0.25
_LEAST_SEARCH = 200
# Weights × heads × examples. From here on a run takes more than a moment, and shows its progress.
_LONG_RUN = 10**9


def explain_heads(
    model: nn.Module,
    inputs: Any,
    baselines: Any = None,
    *,
    target: Any = None,
    against: Any = None,
    score: Callable[[Any], Tensor] | None = None,
    mlps: bool = False,
    rule: str = "shapley",
    batch_size: int | None = None,
    show_progress: bool | None = None,
    **options: Any,
) -> Explanation:
    """Which attention heads carry the output, in the mean over the examples.

    An absent head gives what it gave on the example's baseline, and a present one is computed
    afresh. The heads are found by watching the model, which is left as it was. Of more than 64,
    slopes choose those that forward passes measure; the others are in ``screened_out``.

    Args:
        model: A transformer in evaluation mode, as from transformers or timm.
        inputs: A tensor or a tuple of them, or what a tokenizer or a processor returns.
        baselines: The same for other examples, one for each and of its length. With None, an
            absent head gives zero.
        target: The id of the token or class whose logit is explained, or a list with one for each
            example. A language model is read at each prompt's last real token. The default is
            each example's largest logit.
        against: Likewise, a logit to subtract.
        score: In place of both, a function from the model's output to a number for each row.
        mlps: Whether each block's MLP is a feature too, after the heads.
        rule: ``"shapley"``, ``"api"`` or ``"solo"``.
        batch_size: The most rows in one call of the model. None lets the library choose.
        show_progress: Whether to show a bar on standard error. None shows it for long runs.
        **options: The options of :meth:`~captum_api.AggregatedPositiveInteractions.explain` that
            concern the estimate, such as ``backups``, ``evidence``, ``n_samples`` and ``seed``.
            ``screen`` is how many heads get a value of their own, or None for all.

    Returns:
        An explanation with ``values`` of shape (1, layers × heads), named as in ``"9.6"``. Its
        ``leave_one_out`` is what patching each head alone shows.

    Raises:
        ValueError: If no head is found, the baselines do not match the inputs, or a target lies
            outside the logits.
    """
    with Ranks(options.get("process_group")).preparing():
        settings = task_settings(options, rule, _PREFERENCES)
        if score is not None and not (callable(score) and target is None and against is None):
            raise ValueError("Pass score as a function of the output, without target or against.")
        batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        reading = Reading(model, inputs, baselines, score)
        parts, names, subject = find_heads(
            reading.module, reading.first_output, reading.count, mlps
        )
        if score is None:
            reading.aim(target, against)
        game = GateGame(reading, parts, batch_size)
    n = game.n_features
    kept = n if "screen" in options else max(_LEAST_KEPT, int(_KEPT_SHARE * n))
    if show_progress is None:
        show_progress = sum(map(torch.numel, model.parameters())) * n * reading.count > _LONG_RUN
    settings = replace(
        settings,
        preferences=replace(_PREFERENCES, screen=(kept, kept), search=max(_LEAST_SEARCH, n)),
        progress="Explaining heads" if show_progress else None,
    )
    return replace(estimate(game, settings, names), subject=subject, **_question(reading))


def _question(reading: Reading) -> dict[str, Any]:
    """The result has one row, so only a target that all examples share is its `target`."""
    if reading.target is None:
        return {"target_name": "the score"}
    target, against = (
        int(ids[0]) if ids is not None and (ids == ids[0]).all() else None
        for ids in (reading.target, reading.against)
    )
    name = "the targets' logit" if target is None else f"logit {target}"
    if reading.against is not None:
        name = "the logit difference" if None in (target, against) else f"{name} against {against}"
    return {"target": target, "target_name": name}
