"""A small network that corrects the linear mean. Several are trained at once, as one batch."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from ._additive import fit_additive, predict_additive
from ._inputs import Inputs, Sample, Weights

WIDTH, BATCH, DEPTH = 24, 128, 3
STEPS, LEARNING_RATE = 500, 0.03
LARGEST_INPUT = 6.0  # standard deviations


def fit_network(
    sample: Sample, row_weights: np.ndarray, generator: np.random.Generator, refit: bool = False
) -> list[Weights]:
    planes = fit_additive(sample, row_weights, generator, refit, curved=False)
    starts = np.stack([predict_additive(plane, sample.inputs) for plane in planes])
    # In units of the plane's error, so that one learning rate suits all variables.
    unit = 1.0 if sample.is_categorical else float((sample.targets - starts).std()) + 1e-9
    x, n_fits, n_rows = _bounded(sample.inputs), *row_weights.shape
    y, start = (torch.tensor(a / unit).float() for a in (sample.targets, starts))
    layers = []
    for depth, (n_in, n_out) in enumerate(pairwise([x.shape[1], WIDTH, WIDTH, y.shape[1]]), 1):
        spread = (depth < DEPTH) * 1.5 / math.sqrt(n_in + 1)
        layers += [generator.normal(0, spread, (n_fits, size, n_out)) for size in (n_in, 1)]
    weights = [torch.tensor(layer, dtype=torch.float32, requires_grad=True) for layer in layers]
    optimizer = torch.optim.AdamW(weights, weight_decay=min(1.0, 200 / n_rows), fused=True)
    batches = [generator.choice(n_rows, (STEPS, BATCH), p=w / w.sum()) for w in row_weights]
    fits = torch.arange(n_fits)[:, None]
    for step, rows in enumerate(torch.tensor(np.stack(batches, 1))):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 - 2 * step / STEPS)
        optimizer.zero_grad()
        output = _forward(weights, x[rows])
        predicted = output.detach() + start[fits, rows]
        # The slope of the squared error and that of the cross-entropy have one form.
        output.backward((predicted.softmax(-1) if sample.is_categorical else predicted) - y[rows])
        optimizer.step()
    layers = [
        w.detach().numpy() * (unit if i >= 2 * DEPTH - 2 else 1) for i, w in enumerate(weights)
    ]
    return [
        plane | {f"layer{i}": layer[fit] for i, layer in enumerate(layers)}
        for fit, plane in enumerate(planes)
    ]


def predict_network(weights: Weights, inputs: Inputs) -> np.ndarray:
    layers = [torch.from_numpy(weights[f"layer{i}"])[None] for i in range(2 * DEPTH)]
    return predict_additive(weights, inputs) + _forward(layers, _bounded(inputs)[None])[0].numpy()


def _bounded(inputs: Inputs) -> Tensor:
    return torch.from_numpy(inputs.numbers).float().clamp(-LARGEST_INPUT, LARGEST_INPUT)


def _forward(layers: list[Tensor], x: Tensor) -> Tensor:
    for depth in range(DEPTH):
        x = torch.baddbmm(layers[2 * depth + 1], silu(x) if depth else x, layers[2 * depth])
    return x
