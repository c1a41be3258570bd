"""The game in which absent features take the baseline's values."""

# A cached property may stand in for an attribute.
# mypy: disable-error-code="override"

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._base import check_count, widest_float
from ..explanation import Layout
from ._arguments import check_background, check_baselines, check_inputs, check_mask, check_target
from ._batching import Batches
from ._evaluation import Evaluator
from ._game import Game, OnBatch
from ._model import Model
from ._probes import Behaviour, check_finite, probe_forward
from ._slope_checks import GradientSupport, probe_gradient
from ._stacking import Evaluate, SpotCheck

_FUTURES_IN_FLIGHT, _TRIAL_BATCH = 16, 64


class ModelGame(Game):
    """v(S): the model's output with S from the input and the rest from the baseline.

    The arguments are those of `attribute`. They are checked here, and the model is first called
    when something is asked of it.
    """

    fewer_features = "group the elements with a feature_mask, such as masks.patch_mask(inputs)"

    def __init__(
        self,
        forward_func: Callable[..., Any],
        inputs: Any,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        *,
        background: Any = None,
        perturbations_per_eval: int | None = None,
    ) -> None:
        self.inputs = check_inputs(inputs)
        self.tuple_input = isinstance(inputs, tuple)
        self.device = self.inputs[0].device
        if baselines is not None and background is not None:
            raise ValueError("Both baselines and background were given. Pass one of them.")
        self.baselines = check_baselines(baselines, self.inputs)
        if background is None:
            references = tuple(baseline[None] for baseline in self.baselines)
        else:
            references = check_background(background, self.inputs)
        self.n_references = len(references[0])
        self.features = check_mask(feature_mask, self.inputs)
        self.n_features = len(self.features)
        self.example_size = sum(tensor[0].numel() for tensor in self.inputs)
        if perturbations_per_eval is not None:
            perturbations_per_eval = check_count("perturbations_per_eval", perturbations_per_eval)
        self._perturbations_per_eval = perturbations_per_eval
        model = Model(forward_func, additional_forward_args)
        target = check_target(target, len(self.inputs[0]))
        self._unprobed = Evaluator(model, self.inputs, references, self.features, target)

    @cached_property
    def behaviour(self) -> Behaviour:
        return probe_forward(self._unprobed, self._perturbations_per_eval)

    @cached_property
    def gradient_support(self) -> GradientSupport:
        return probe_gradient(self._evaluator)

    @property
    def _evaluator(self) -> Evaluator:
        _ = self.behaviour  # The first calls show where the explained outputs lie.
        return self._unprobed

    @property
    def target(self) -> Any:
        return self._evaluator.target

    @cached_property
    def held(self) -> Tensor:
        """Which features each example has, of shape (B, n), on the CPU."""
        return self.features.sizes.cpu() > 0

    @cached_property
    def holds_every_feature(self) -> bool:
        return bool(self.held.all())

    @cached_property
    def places(self) -> Tensor | None:
        return self.features.places()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._evaluator.positions.shape)

    @cached_property
    def result_dtype(self) -> torch.dtype:
        declared = self._evaluator.output_dtype
        # As in Captum, a Python number gives float32, unless that cannot hold it.
        size = float(self.behaviour.ends.abs().max()) if declared is None else 0
        is_beyond = size != 0 and not 1e-25 < size < 1e25
        return self.behaviour.dtype if declared == torch.float64 or is_beyond else torch.float32

    @property
    def output_dtype(self) -> torch.dtype:
        if self.behaviour.dtype == self.result_dtype:
            return self.result_dtype
        empty, full = self.behaviour.ends.double()
        rounded = full.float().double() - empty.float().double()
        return self.result_dtype if torch.allclose(rounded, full - empty, 1e-4, 0) else full.dtype

    @cached_property
    def noisy(self) -> bool:
        return self.behaviour.noisy

    @cached_property
    def half_precision(self) -> bool:
        return self._evaluator.half_precision

    @cached_property
    def known_ends(self) -> Tensor | None:
        return None if self.noisy or self.n_references > 1 else self.behaviour.ends

    @cached_property
    def slope_obstacle(self) -> str | None:
        return self.gradient_support.obstacle

    @cached_property
    def has_useful_slopes(self) -> bool:
        return self.gradient_support.informative

    def describe_inputs(self) -> dict[str, Any]:
        features = self.features
        layout = Layout(features.ids, features.masks, features.shapes, self.tuple_input)
        return {"layout": layout, "target": self.target}

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        """v(S), of shape (K, *shape), for bool coalitions (K, n), or (K, B, n) by example."""
        evaluator, means = self._evaluator, _Means(self, coalitions, self.shape, on_batch)
        pending: deque[tuple[Any, int, int]] = deque()

        def collect(leave: int) -> None:
            while len(pending) > leave:
                output, start, stop = pending.popleft()
                means.add(start, evaluator.read(output, stop - start))

        def work(start: int, stop: int) -> None:
            output = evaluator.call(*means.perturbations(start, stop))
            pending.append((output, start, stop))
            collect(leave=_FUTURES_IN_FLIGHT if isinstance(output, torch.Future) else 0)

        self._run(self.behaviour.forward, means, work, evaluator.values)
        collect(leave=0)
        check_finite("output", values := means.result(), means.coalitions, evaluator)
        return values

    def values_by_example(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self.values(coalitions, on_batch)

    def slopes(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> tuple[Tensor, Tensor]:
        """v(S), and gradient × (input − baseline) within each feature: (K, *shape, n)."""
        self.require_slopes()
        evaluator, coupled = self._evaluator, self.gradient_support.coupled
        means = _Means(self, coalitions, (*self.shape, 1 + self.n_features), on_batch)

        def evaluate(coalitions: Tensor, rows: Tensor | None) -> Tensor:
            values, slopes = evaluator.slopes(coalitions, rows, coupled=coupled)
            return torch.cat([values[..., None], slopes], -1)

        def work(start: int, stop: int) -> None:
            means.add(start, evaluate(*means.perturbations(start, stop)))

        self._run(self.behaviour.backward, means, work, evaluate)
        both = means.result()
        check_finite("output", values := both[..., 0], means.coalitions, evaluator)
        check_finite("gradient", slopes := both[..., 1:], means.coalitions, evaluator)
        return values, slopes

    @cached_property
    def checked_batch_sizes(self) -> tuple[int, int]:
        """How many coalitions other methods may stack, without and with a backward pass."""
        sizes = self.behaviour.forward, self.behaviour.backward
        counts = torch.linspace(1, self.n_features, min(sizes[0].size, _TRIAL_BATCH))
        self.values(torch.arange(self.n_features) < counts[:, None])
        most = self._spot_check.largest if sizes[0].automatic else sizes[0].size
        return min(sizes[0].size, most), min(sizes[1].size, most)

    @cached_property
    def _spot_check(self) -> SpotCheck:
        return SpotCheck(self._evaluator, self.behaviour.ends)

    def _run(self, batches: Batches, means: "_Means", work: Callable, evaluate: Evaluate) -> None:
        """Does `work` in batches, but for a batch that a spot check does through `evaluate`."""
        check = self._spot_check

        def checked(start: int, stop: int) -> None:
            if start > 0 or not check.is_due(stop):
                work(start, stop)
            elif (results := check.checked(evaluate, *means.perturbations(0, stop))) is not None:
                means.add(0, results)
            else:
                self.shortcut_failed, batches.size = True, 1
                if check.found_noise:  # What was planned for a steady model must start again.
                    self.noisy, self.known_ends, self.took_shortcut = True, None, True
                Batches(1, automatic=False).run(stop, work)
            self.took_shortcut |= stop - start > 1 and not self.shortcut_failed

        if self.shortcut_failed:
            batches.size = 1
        batches.run(means.count, checked if batches.automatic else work)


class _Means:
    """Each coalition's mean over the R reference rows, filled batch by batch.

    Perturbation p is coalition p // R with reference row p % R.
    """

    def __init__(
        self, game: ModelGame, coalitions: Tensor, shape: tuple[int, ...], on_batch: OnBatch | None
    ) -> None:
        coalitions = coalitions.to(game.device)
        self.coalitions = coalitions[:, None] if coalitions.ndim == 2 else coalitions
        self.rows, self.dtype, self.on_batch = game.n_references, game.behaviour.dtype, on_batch
        self.count = len(coalitions) * self.rows
        dtype = widest_float(game.device) if self.rows > 1 else self.dtype
        self.sums = torch.zeros(len(coalitions), *shape, dtype=dtype, device=game.device)

    def perturbations(self, start: int, stop: int) -> tuple[Tensor, Tensor | None]:
        if self.rows == 1:
            return self.coalitions[start:stop], None
        index = torch.arange(start, stop, device=self.sums.device)
        return self.coalitions[index // self.rows], index % self.rows

    def add(self, start: int, results: Tensor) -> None:
        stop = start + len(results)
        if self.rows == 1:
            self.sums[start:stop] = results
        else:
            index = torch.arange(start, stop, device=results.device)
            self.sums.index_add_(0, index // self.rows, results.to(self.sums.dtype))
        if self.on_batch is not None:
            self.on_batch(stop // self.rows - start // self.rows)

    def result(self) -> Tensor:
        return self.sums if self.rows == 1 else self.sums.div_(self.rows).to(self.dtype)
