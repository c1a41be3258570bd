"""The two classes. They differ in whether interactions are clipped."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from inspect import signature
from threading import Thread
from typing import Any, ClassVar

from captum.attr import ShapleyValueSampling
from captum.log import log_usage
from torch.futures import Future

from ..estimators import Settings, estimate
from ..explanation import Explanation
from ..game import ModelGame
from ._short_call import short_call


class _InteractionAttribution(ShapleyValueSampling):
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
            n_samples: The number of walks; with `tolerance`, the most.
            perturbations_per_eval: How many copies of the batch go into one call. None lets the
                library choose, after it has checked that the model can take them.
            show_progress: Whether to show a bar on standard error.
            estimator: "exact", "difference", "gradient", or "auto" to choose among them. For
                Shapley values of a slow model, "surrogate" makes more of each evaluation.
            sampler: "latin" spreads each feature's arrivals evenly over the walks; "iid" draws
                independent orders.
            stride: How many features join at each step of a `gradient` walk.
            tolerance: Stop once each example's largest standard error is at most this share of
                its largest absolute value.
            background: Reference rows in place of `baselines`; outputs are averaged over them.
            seed: Fixes the walks. None draws from torch's global generator.
            max_evaluations: The most coalitions that may be planned for one example.
            process_group: A `torch.distributed` group whose ranks share the work. Every rank
                makes the same call and gets the whole result.

        Returns:
            A tensor shaped like the input, or a tuple of them, in which each element holds its
            feature's value. With no target, outputs (B, T) give the shape (B, T, ...).
        """
        return self._prepare(locals())().to_attribution()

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
    ) -> Explanation:
        """Like `attribute`, but gives the values by feature, with their parts and errors.

        Args:
            pairs: Whether to keep the interactions of each pair of features.
            feature_names: A name for each distinct id of the mask, in ascending order of the ids.
        """
        return self._prepare(locals())()

    @short_call
    def attribute_future(self, *args: Any, **kwargs: Any) -> Future[Any]:
        """`attribute` for a `forward_func` that returns futures. It takes the same arguments.

        The arguments are checked at once. The work runs on a thread of its own, with several
        calls in flight, and its result or error is that of the returned future.
        """
        bound = signature(_InteractionAttribution.attribute).bind(self, *args, **kwargs)
        bound.apply_defaults()
        explain = self._prepare(bound.arguments, draw_seed=True)
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(explain().to_attribution())
            except Exception as error:
                future.set_exception(error)

        Thread(target=work, name=f"{self.get_name()} attribution").start()
        return future

    def _prepare(
        self, arguments: dict[str, Any], *, draw_seed: bool = False
    ) -> Callable[[], Explanation]:
        """Checks the arguments of `explain`, and gives the function that does the work."""
        settings = Settings(
            rule=self._rule,
            progress=f"{self.get_name()} attribution" if arguments["show_progress"] else None,
            **{name: arguments[name] for name in _SETTINGS if name in arguments},
        )
        if draw_seed and settings.process_group is None:
            settings = replace(settings, seed=settings.draw_seed())
        game = ModelGame(self.forward_func, **{name: arguments[name] for name in _GAME_ARGUMENTS})
        names = _check_names(arguments.get("feature_names"), game.n_features)
        return partial(estimate, game, settings, names)


_SETTINGS = tuple(signature(Settings).parameters)
_GAME_ARGUMENTS = tuple(signature(ModelGame).parameters)[1:]


def _check_names(given: Iterable[str] | None, n_features: int) -> list[str] | None:
    if given is None:
        return None
    names = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(names) != n_features:
        raise ValueError(
            f"feature_names has {len(names)} name(s) for {n_features} feature(s). Pass one for "
            "each distinct id of the mask, in ascending order of the ids."
        )
    return names


class AggregatedPositiveInteractions(_InteractionAttribution):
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


class InteractionShapleySampling(_InteractionAttribution):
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
