"""The two classes for hidden layers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from captum.attr import LayerAttribution
from captum.log import log_usage
from torch import nn

from ..estimators import Ranks, Settings, eligible, estimate
from ..explanation import Explanation
from ..game import LayerGame


class _LayerInteractionAttribution(LayerAttribution):
    _rule: ClassVar[str]
    layer: Any

    def __init__(
        self,
        forward_func: Callable[..., Any],
        layer: nn.Module | Sequence[nn.Module],
        device_ids: Any = None,
    ) -> None:
        """
        Args:
            forward_func: The model, or a function that calls it.
            layer: A module that the model calls once, and whose tensors have the batch first. A
                list of them is one game, in which a present feature is computed afresh from what
                reaches it. `layer_baselines`, `layer_mask` and the result of `attribute` are then
                lists too, and an id that occurs in two masks is one feature.
            device_ids: Captum's argument, which has no use here. Of a `DataParallel` over several
                devices, pass the `module` inside it.
        """
        super().__init__(forward_func, layer, device_ids)

    @log_usage()
    def attribute(
        self,
        inputs: Any,
        layer_baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        layer_mask: Any = None,
        attribute_to_layer_input: bool = False,
        perturbations_per_eval: int | None = None,
        *,
        baselines: Any = None,
        **options: Any,
    ) -> Any:
        """Attributes the output to groups of the layer's activations.

        Args:
            inputs: The model's input: a tensor or a tuple of tensors, with the batch first.
            layer_baselines: What stands in for absent activations: a number or a tensor that
                broadcasts to them, or a tuple of them. The default is 0.
            target: The output to explain: an index, a tuple of indices, or a list or tensor with
                one for each example. None explains every output.
            additional_forward_args: Further arguments of `forward_func`.
            layer_mask: Ids that group activations into features, such as channels, positions or
                heads. It broadcasts to the activations, and those with a negative id stay fixed.
                For a layer with several tensors, pass a tuple; a lone mask is for the first, and
                the others stay fixed. By default each activation is a feature.
            attribute_to_layer_input: Whether the features are the layer's input, not its output.
            perturbations_per_eval: How many copies of the batch go into one call. None lets the
                library choose.
            baselines: An input whose activations stand in for absent ones, in place of
                `layer_baselines`.
            **options: The other options of :class:`AggregatedPositiveInteractions`, such as
                `direction`, `estimator` and `seed`. The rows of a `background` are inputs too.

        Returns:
            A tensor shaped like the activations, or a tuple of them if the layer has several.
            For a list of layers, a list of those.
        """
        arguments = inputs, layer_baselines, target, additional_forward_args, layer_mask
        game, found = self._explain(
            (*arguments, attribute_to_layer_input), perturbations_per_eval, baselines, **options
        )
        return game.by_layer(found.layout.spread(found.values))

    def explain(
        self,
        inputs: Any,
        layer_baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        layer_mask: Any = None,
        attribute_to_layer_input: bool = False,
        perturbations_per_eval: int | None = None,
        *,
        baselines: Any = None,
        background: Any = None,
        show_progress: bool = False,
        feature_names: Iterable[str] | None = None,
        **options: Any,
    ) -> Explanation:
        """Like `attribute`, but gives the values by feature, with their parts and errors.

        `backups=True` names the features that back each other up, and `pairs=True` keeps all
        the interactions.
        """
        arguments = inputs, layer_baselines, target, additional_forward_args, layer_mask
        options |= {"show_progress": show_progress, "feature_names": feature_names}
        return self._explain(
            (*arguments, attribute_to_layer_input),
            perturbations_per_eval,
            baselines,
            background=background,
            **options,
        )[1]

    def _explain(
        self,
        arguments: tuple[Any, ...],
        perturbations_per_eval: int | None,
        baselines: Any,
        *,
        background: Any = None,
        show_progress: bool = False,
        feature_names: Iterable[str] | None = None,
        **options: Any,
    ) -> tuple[LayerGame, Explanation]:
        progress = f"{self.get_name()} attribution" if show_progress else None
        with Ranks(options.get("process_group")).preparing():
            eligible(settings := Settings(rule=self._rule, progress=progress, **options))
            game = LayerGame(
                self.forward_func,
                self.layer,
                *arguments,
                baselines=baselines,
                background=background,
                perturbations_per_eval=perturbations_per_eval,
            )
        return game, estimate(game, settings, feature_names)


class LayerAggregatedPositiveInteractions(_LayerInteractionAttribution):
    """:class:`AggregatedPositiveInteractions` of a hidden layer's channels, positions or heads.

    Units that back each other up keep their credit, where ablating one at a time gives them none.

    Example:
        >>> import torch
        >>> model = nn.Sequential(nn.ReLU(), nn.AdaptiveMaxPool1d(1))
        >>> method = LayerAggregatedPositiveInteractions(model, model[0])
        >>> method.attribute(torch.tensor([[4.0, 4.0, -1.0]]), target=0)
        tensor([[4., 4., 0.]])
    """

    _rule = "api"


class LayerInteractionShapleySampling(_LayerInteractionAttribution):
    """Shapley values of a hidden layer's channels, positions or heads.

    Example:
        >>> import torch
        >>> model = nn.Sequential(nn.ReLU(), nn.AdaptiveMaxPool1d(1))
        >>> method = LayerInteractionShapleySampling(model, model[0])
        >>> method.attribute(torch.tensor([[4.0, 4.0, -1.0]]), target=0)
        tensor([[2., 2., 0.]])
    """

    _rule = "shapley"
