"""Each cell's credit for the output's change from the baseline, in the class map's layers."""

import sys
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from tqdm import tqdm

from .._base import check_count
from ..explanation import Run
from ..game import (
    Gates,
    Model,
    OnBatch,
    Trace,
    integrate,
    read_sites,
    secant,
    soft_step,
    tails_after,
)
from ._layers import Layer, Layers, choose_layers

# The points on a layer's path. These were chosen by measurement: see docs/results/class-maps.md.
POINTS, POINTS_BESIDE_CLASS_TOKEN = 8, 2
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
    """By the ReLUs' secants if they account for the change, and otherwise along each path."""
    points = None if points is None else check_count("n_samples", points)
    with Gates() as gates:
        trace = Trace(model, images, target)
    layers = choose_layers(trace, baselines, wanted)
    if trace.drew_at_random:
        trace.require_steady()
    with Gates() as at_baseline:
        starts, outputs = read_sites(model, (baselines,), [layer.site for layer in layers])
    output, baseline_output = (
        whole.detach().flatten()[trace.positions] for whole in (trace.output, outputs)
    )
    steps = {layer: layer.step_from(start) for layer, (start,) in zip(layers, starts, strict=True)}
    if points is None and gates.match(at_baseline):
        with gates.sloped(secant, at_baseline):
            cells = _in_one_pass(trace, steps)
        if all(_adds_up(credit, output - baseline_output) for _, credit in cells):
            with gates.sloped(soft_step, at_baseline):
                cells += _in_one_pass(trace, steps)
            run = Run(estimator="secant", n_samples=0, n_evaluations=2)
            return Credit(cells, output, baseline_output, trace.target, run)
    del gates, at_baseline
    points = points or (POINTS_BESIDE_CLASS_TOKEN if layers[0].cells.others else POINTS)
    run = Run(estimator="bisection", n_samples=points, n_evaluations=points * len(layers))
    with tqdm(
        None, "Class map", run.n_evaluations, file=sys.stderr, disable=not show_progress
    ) as bar:
        cells = _along_paths(trace, steps, baseline_output, points, bar.update)
    return Credit(cells, output, baseline_output, trace.target, run)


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


def _along_paths(
    trace: Trace,
    steps: dict[Layer, Tensor],
    baseline_output: Tensor,
    points: int,
    on_batch: OnBatch,
) -> list[tuple[Layer, Tensor]]:
    sites = [layer.site for layer in steps]
    tails = tails_after(trace.model, (trace.inputs,), sites, stacking=False)
    if not tails[0].agree(trace.output.detach(), tails[0].output):
        trace.require_steady()
    is_flat = tails[0].agree(baseline_output, tails[0].output.flatten()[trace.positions])
    cells = []
    for (layer, step), tail in zip(steps.items(), tails, strict=True):
        path = tail, step, trace.positions, baseline_output
        credit = integrate(*path, points, layer.cells.total, on_batch)
        if not credit.isfinite().all():
            raise ValueError(
                "The gradient is NaN or infinite between the baseline and the input. Pass a "
                "baseline that the model can take."
            )
        if step.any() and not (credit.any() or is_flat):
            raise ValueError(
                f"{tail.site} has a gradient of 0 at all its positions, so the output does "
                "not depend on them. Pass an earlier layer, or another target."
            )
        cells.append((layer, credit))
    return cells
