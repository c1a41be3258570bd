"""Each cell's credit for the output's change from the baseline, in the class map's layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from .._base import check_count
from ..explanation import Run
from ..game import (
    Model,
    Relus,
    Trace,
    integrate,
    read_sites,
    secant,
    soft_step,
)
from ._layers import Layer, Layers, choose_layers

# The points on a path. Few suffice beside secants or a class token: see docs/results/class-maps.md.
POINTS, FEW_POINTS = 8, 2
# How far a layer's credit may miss the output's change, as a share of all its credit.
MOST_UNEXPLAINED = 0.01


@dataclass(frozen=True)
class Credit:
    """What the layers say of a batch.

    Attributes:
        cells: Maps (B, cells), each with its layer. A layer may have several.
        output: The explained outputs, (B,), like `baseline_output`.
        is_as_alone: False if some examples got their layers or their method because of others.
    """

    cells: list[tuple[Layer, Tensor]]
    output: Tensor
    baseline_output: Tensor
    target: Any
    run: Run
    is_as_alone: bool

    def of_example(self, row: int, target: Any) -> "Credit":
        cells = [(layer, credit[row, None]) for layer, credit in self.cells]
        outputs = self.output[row, None], self.baseline_output[row, None]
        return Credit(cells, *outputs, target, self.run, self.is_as_alone)


def credit_cells(
    model: Model,
    images: Tensor,
    baselines: Tensor,
    target: Any,
    wanted: Layers | None,
    points: int | None,
    show_progress: bool,
) -> Credit:
    """By the ReLUs' secants where that can be checked, and otherwise along each layer's path."""
    points = None if points is None else check_count("n_samples", points)
    with Relus() as relus:
        trace = Trace(model, images, target)
    layers = choose_layers(trace, baselines, wanted)
    if trace.drew_at_random:
        trace.require_steady()
    with Relus() as at_baseline:
        starts, outputs = read_sites(model, (baselines,), [layer.site for layer in layers])
    output, baseline_output = (
        whole.detach().flatten()[trace.positions] for whole in (trace.output, outputs)
    )
    steps = {layer: layer.step_from(start) for layer, (start,) in zip(layers, starts, strict=True)}
    by_relus = []
    if points is None and relus.match(at_baseline):
        with relus.sloped(secant, at_baseline):
            secants = _in_one_pass(trace, steps)
        add_up = _add_up([credit for _, credit in secants], output - baseline_output)
        if not trace.for_any(~add_up):
            with relus.sloped(soft_step, at_baseline):
                by_relus = secants + _in_one_pass(trace, steps)
    del relus, at_baseline
    if by_relus:  # These are least sure of the first layer, which has the most of them after it.
        first = min(layers, key=lambda layer: trace.hidden.index(layer.hidden))
        steps = {first: steps[first]}
    points = points or (FEW_POINTS if by_relus or layers[0].cells.others else POINTS)
    total, cells = points * len(steps), []
    tails = trace.tails({layer.site: layer.hidden for layer in steps})
    with tqdm(desc="Class map", total=total, disable=not show_progress) as bar:
        for (layer, step), tail in zip(steps.items(), tails, strict=True):
            path = tail, step, trace.positions, baseline_output
            cells.append((layer, credit := integrate(*path, points, layer.cells.total, bar.update)))
            is_flat = not step.any() or tail.agree(baseline_output, output)
            _check(credit, layer, may_be_flat=is_flat or bool(by_relus))
    run = Run(
        estimator="secant" if by_relus else "bisection", n_samples=points, n_evaluations=total
    )
    is_as_alone = not trace.examples_differ
    return Credit(by_relus + cells, output, baseline_output, trace.target, run, is_as_alone)


def _in_one_pass(trace: Trace, steps: dict[Layer, Tensor]) -> list[tuple[Layer, Tensor]]:
    gradients = trace.gradients([layer.hidden for layer in steps])
    return [
        (layer, layer.cells.total(gradient * step))
        for (layer, step), gradient in zip(steps.items(), gradients, strict=True)
    ]


def _add_up(credits: list[Tensor], change: Tensor) -> Tensor:
    """For each example: secants lose none of the change, unless more than ReLUs bend the output."""
    sums = [torch.stack([one.sum(1), one.abs().sum(1)]).to(change.device) for one in credits]
    total, size = torch.stack(sums, 1)
    return ((total - change).abs() < MOST_UNEXPLAINED * size).all(0)


def _check(credit: Tensor, layer: Layer, may_be_flat: bool) -> None:
    if not credit.isfinite().all():
        raise ValueError(
            "The gradient is NaN or infinite between the baseline and the input. Pass a baseline "
            "that the model can take."
        )
    if not (credit.any() or may_be_flat):
        raise ValueError(
            f"{layer.site} has a gradient of 0 at all its positions, so the output does not depend "
            "on them. Pass an earlier layer, or another target."
        )
