"""The causal game, for the estimators."""

import numpy as np
import torch
from torch import Tensor

from ._simulation import Simulation


class CausalGame:
    """ν over the outcome's ancestors, cached by irreducible coalition.

    Its outputs for a row are the simulation's replicates, so an estimator computes those of its
    result along the way.
    """

    device = torch.device("cpu")

    def __init__(self, simulation: Simulation, rows: Tensor) -> None:
        self.simulation, self.rows = simulation, rows
        self.n_features = len(simulation.causes)
        self.shape: tuple[int, ...] = (len(rows), 1 + simulation.n_groups)
        self.cache: dict[bytes, Tensor] = {}

    def values(self, coalitions: Tensor) -> Tensor:
        ancestry = self.simulation.ancestry
        matrix = np.zeros((len(coalitions), self.rows.shape[1]), dtype=bool)
        matrix[:, ancestry.ancestors] = coalitions.numpy()
        bases, _ = ancestry.split(matrix)
        keys = [packed.tobytes() for packed in np.packbits(bases, axis=1)]
        new = {key: line for line, key in enumerate(keys) if key not in self.cache}
        if new:
            values = self.simulation.values(bases[list(new.values())], self.rows)
            self.cache.update(zip(new, values, strict=True))
        return torch.stack([self.cache[key] for key in keys])
