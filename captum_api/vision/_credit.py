"""Each cell's credit for the output's change from the baseline, in the class map's layers."""

from dataclasses import dataclass
from typing import Any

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
    """For each example: `cells` has some layers' maps (B, cells), and the outputs are (B,)."""

    cells: list[tuple[Layer, Tensor]]
    output: Tensor
    baseline_output: Tensor
    target: Any
    run: Run

    def of_example(self, row: int, target: Any) -> "Credit":
        cells = [(layer, credit[row, None]) for layer, credit in self.cells]
        return Credit(
            cells, self.output[row, None], self.baseline_output[row, None], target, self.run
        )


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
        by_relus = _by_relus(trace, steps, relus, at_baseline, output - baseline_output)
    del relus, at_baseline
    if by_relus:  # These are least sure of the first layer, which has the most of them after it.
        steps = {layers[0]: steps[layers[0]]}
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
    return Credit(by_relus + cells, output, baseline_output, trace.target, run)


def _by_relus(
    trace: Trace, steps: dict[Layer, Tensor], relus: Relus, at_baseline: Relus, change: Tensor
) -> list[tuple[Layer, Tensor]]:
    """Two maps of each layer, or none if the secants do not account for the change."""
    with relus.sloped(secant, at_baseline):
        cells = _in_one_pass(trace, steps)
    if not all(_adds_up(credit, change) for _, credit in cells):
        return []
    with relus.sloped(soft_step, at_baseline):
        return cells + _in_one_pass(trace, steps)


def _in_one_pass(trace: Trace, steps: dict[Layer, Tensor]) -> list[tuple[Layer, Tensor]]:
    gradients = trace.gradients([layer.hidden for layer in steps])
    return [
        (layer, layer.cells.total(gradient * step))
        for (layer, step), gradient in zip(steps.items(), gradients, strict=True)
    ]


def _adds_up(credit: Tensor, change: Tensor) -> bool:
    """Secants lose nothing of the change, unless something other than a ReLU bends the output."""
    missed = (credit.sum(1) - change.to(credit)).abs()
    return bool((missed < MOST_UNEXPLAINED * credit.abs().sum(1)).all())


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
