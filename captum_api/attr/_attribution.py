"""The two classes. They differ in whether interactions are clipped."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from inspect import signature
from threading import Thread
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from captum.attr import ShapleyValueSampling
from captum.log import log_usage
from torch import Tensor
from torch.futures import Future

from .._base import settle_seed
from ..estimators import Preferences, Ranks, Settings, eligible, estimate
from ..explanation import Explanation
from ..game import LARGEST, ModelGame, without_faulty_cache

Function = TypeVar("Function", bound=Callable[..., Any])


def short_call(method: Function) -> Function:
    """Reads a third positional argument as the mask when it cannot be the target."""

    @wraps(method)
    def wrapper(self: object, *args: Any, **kwargs: Any) -> Any:
        has_mask = kwargs.get("feature_mask") is not None or len(args) > 4
        if len(args) < 3 or has_mask or not ("target" in kwargs or _is_mask(args[2], args[0])):
            return method(self, *args, **kwargs)
        kwargs["feature_mask"] = args[2]
        return method(self, *args[:2], kwargs.pop("target", LARGEST), *args[3:], **kwargs)

    return cast(Function, wrapper)


def _is_mask(argument: object, inputs: Any) -> bool:
    if isinstance(argument, tuple):
        return any(_is_mask(part, inputs) for part in argument)
    first = inputs[0] if isinstance(inputs, tuple) and inputs else inputs
    batch = tuple(getattr(first, "shape", ())[:1])
    target_shapes = ((), (1,), batch, (*batch, 1))
    return isinstance(argument, Tensor | np.ndarray) and tuple(argument.shape) not in target_shapes


class InteractionAttribution(ShapleyValueSampling):
    _rule: ClassVar[str]

    def __init__(self, forward_func: Callable[..., Any]) -> None:
        """
        Args:
            forward_func: The model, or a function of the inputs. It returns a tensor, a number,
                or an object with `logits`.
        """
        super().__init__(forward_func)

    @log_usage()
    @short_call
    def attribute(
        self,
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        n_samples: int = 25,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        direction: str = "up",
        estimator: str = "auto",
        sampler: str = "latin",
        stride: int = 1,
        tolerance: float | None = None,
        background: Any = None,
        seed: int | None = None,
        max_evaluations: int = 1_000_000,
        process_group: Any = None,
    ) -> Any:
        """Attributes the output to the features of the inputs.

        `attribute(inputs, baselines, feature_mask)` works too: a third positional argument that
        cannot be a target is the mask.

        Args:
            inputs: A tensor or a tuple of tensors, float, integer or bool, with the batch first.
            baselines: What stands in for an absent feature: a number or a tensor that broadcasts
                to the input, or a tuple of them. The default is 0.
            target: The output to explain: an index, a tuple of indices, or a list or tensor with
                one for each example. None explains every output.
            additional_forward_args: Further arguments of `forward_func`. Tensors are repeated
                along dimension 0 when coalitions are stacked.
            feature_mask: Ids that group elements into features. It broadcasts to the input.
                Elements with a negative id stay fixed. By default each element is a feature.
            n_samples: The number of walks, or of samples of `flips`; with `tolerance`, the most.
            perturbations_per_eval: How many copies of the batch go into one call. None lets the
                library choose, after it has checked that the model can take them.
            show_progress: Whether to show a bar on standard error.
            direction: The side that API shows. "up" restores repeated evidence for the output,
                and "down" repeated reasons why it is low. "auto" takes the side to which each
                output moved from the baseline's. Shapley values ignore it.
            estimator: "exact", "difference", "flips", or "auto" to choose among them. For a slow
                model, "surrogate" and "posterior" make more of each evaluation by fitting a model
                of the game, and "best" takes them where they help. "gradient" is the paper's
                biased estimate from slopes, and "steady_gradient" corrects it for a `stride`.
            sampler: "latin" spreads each feature's arrivals evenly over the walks; "iid" draws
                independent orders.
            stride: How many features join at each step of a walk. Above 1 it asks for `gradient`.
            tolerance: Stop once each example's largest standard error is at most this share of
                its largest absolute value.
            background: Reference rows in place of `baselines`; outputs are averaged over them.
            seed: Fixes the walks. None draws from torch's global generator.
            max_evaluations: The most coalitions for one example, in all steps together.
            process_group: A `torch.distributed` group whose ranks share the work. Every rank
                makes the same call and gets the whole result.

        Returns:
            A tensor shaped like the input, or a tuple of them, in which each element holds its
            feature's value. With no target, outputs (B, T) give the shape (B, T, ...).
        """
        game, settings = self._prepare(
            (inputs, baselines, target, additional_forward_args, feature_mask),
            n_samples=n_samples,
            perturbations_per_eval=perturbations_per_eval,
            show_progress=show_progress,
            direction=direction,
            estimator=estimator,
            sampler=sampler,
            stride=stride,
            tolerance=tolerance,
            background=background,
            seed=seed,
            max_evaluations=max_evaluations,
            process_group=process_group,
            preferences=Preferences(errors=False),
        )
        return estimate(game, settings).to_attribution()

    @short_call
    def explain(
        self,
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        n_samples: int = 25,
        perturbations_per_eval: int | None = None,
        show_progress: bool = False,
        *,
        direction: str = "up",
        estimator: str = "auto",
        sampler: str = "latin",
        stride: int = 1,
        tolerance: float | None = None,
        background: Any = None,
        seed: int | None = None,
        max_evaluations: int = 1_000_000,
        process_group: Any = None,
        pairs: bool = False,
        feature_names: Iterable[str] | None = None,
        shapley_samples: int = 0,
        evidence: bool | float = False,
        backups: bool | float = False,
    ) -> Explanation:
        """Like `attribute`, but gives the values by feature, with their parts and errors.

        Args:
            pairs: Whether to keep the interactions of each pair of features.
            feature_names: A name for each distinct id of the mask, in ascending order of the ids.
            shapley_samples: The fewest plain walks for `shapley` under `flips`, and under coarse
                walks, which give none of their own.
            evidence: Whether to find the smallest sets of features that are enough for each
                output, and those without which it is lost. A number is the share of the change
                from the baseline's output that counts as enough; True is 0.8.
            backups: Whether to find the features that matter only once others are absent. A
                number is the share of the change that such a feature must be worth; True is 0.1.
        """
        game, settings = self._prepare(
            (inputs, baselines, target, additional_forward_args, feature_mask),
            n_samples=n_samples,
            perturbations_per_eval=perturbations_per_eval,
            show_progress=show_progress,
            direction=direction,
            estimator=estimator,
            sampler=sampler,
            stride=stride,
            tolerance=tolerance,
            background=background,
            seed=seed,
            max_evaluations=max_evaluations,
            process_group=process_group,
            pairs=pairs,
            shapley_samples=shapley_samples,
            evidence=evidence,
            backups=backups,
        )
        return estimate(game, settings, feature_names)

    @short_call
    def attribute_future(self, *args: Any, **kwargs: Any) -> Future[Any]:
        """`attribute` for a `forward_func` that returns futures. It takes the same arguments.

        The arguments are checked at once. The work runs on a thread of its own, with several
        calls in flight, and its result or error is that of the returned future.
        """
        bound = signature(InteractionAttribution.attribute).bind(self, *args, **kwargs)
        bound.apply_defaults()
        game, settings = self._prepare(bound.args[1:6], **dict(list(bound.arguments.items())[6:]))
        if settings.process_group is None:
            settings = replace(settings, seed=settle_seed(settings.seed))
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(estimate(game, settings).to_attribution())
            except Exception as error:
                future.set_exception(error)

        Thread(target=work, name=f"{self.get_name()} attribution").start()
        return future

    def _prepare(
        self, arguments: tuple[Any, ...], *, show_progress: bool, **options: Any
    ) -> tuple[ModelGame, Settings]:
        """Checks Captum's first five arguments and the options."""
        for_game = {name: options.pop(name) for name in ("background", "perturbations_per_eval")}
        progress = f"{self.get_name()} attribution" if show_progress else None
        with Ranks(options["process_group"]).preparing():
            eligible(settings := Settings(rule=self._rule, progress=progress, **options))
            additional = without_faulty_cache(self.forward_func, arguments[3])
            arguments = (*arguments[:3], additional, *arguments[4:])
            return ModelGame(self.forward_func, *arguments, **for_game), settings


class AggregatedPositiveInteractions(InteractionAttribution):
    r"""Each feature's contribution alone, plus its positive interactions with the others.

    .. math:: \phi_i = \Delta_i(\emptyset) + \sum_{j \ne i} \sum_{T} w(T) \max(I_{ij}(T), 0)

    Redundant or saturating evidence keeps its credit, so the values do not add up to the change
    in the output. From Chang, Lee and Choi (ICLR 2025).

    Example:
        >>> import torch
        >>> method = AggregatedPositiveInteractions(lambda x: x.amax(dim=1))
        >>> method.attribute(torch.tensor([[1.0, 1.0, 4.0]]))
        tensor([[1., 1., 4.]])
    """

    _rule = "api"


class InteractionShapleySampling(InteractionAttribution):
    r"""Shapley values, as a replacement for Captum's `ShapleyValueSampling`.

    .. math:: \phi_i = \Delta_i(\emptyset) + \sum_{j \ne i} \sum_{T} w(T) I_{ij}(T)

    The values are unbiased and add up to the change in the output, except under
    `estimator="gradient"`, which gives the paper's biased "Approx. SV" and runs only on request.

    Example:
        >>> import torch
        >>> method = InteractionShapleySampling(lambda x: x.amax(dim=1))
        >>> method.attribute(torch.tensor([[1.0, 1.0, 4.0]]))
        tensor([[0.3333, 0.3333, 3.3333]])
    """

    _rule = "shapley"
