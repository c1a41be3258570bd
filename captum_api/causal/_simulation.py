"""ν(S) = E[Y | do(S = x_S)] by sampling, for many coalitions and rows at once."""

import copy
import math
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..game import OnBatch
from ._ancestry import Name
from ._mechanisms import normal_quantiles
from ._model import CHECK_DRAWS, Model, Variable
from ._outcomes import ModelOutcome, Outcome

GROUPS = 20
MAX_TRIES, BALANCE = 20, 0.005
MAX_CELLS = 2**23  # numbers held at once: variables × coalitions × rows × draws


class Simulation:
    """One set of noise, which every coalition and row shares, so that differences are precise.

    The draws form independent Latin hypercubes. A value comes as *replicates*: its mean over all
    groups, then its mean without each one. Anything computed from them has a jackknife error.
    """

    def __init__(self, model: Model, outcome: Outcome, n_draws: int, seed: int) -> None:
        self.model, self.outcome = model, outcome
        self.ancestry = model.graph._ancestry(outcome.reads)
        self.n_groups = min(GROUPS, n_draws)
        size = math.ceil(n_draws / self.n_groups)
        self.n_draws = self.n_groups * size
        # How many pairs of a coalition and a row one pass takes.
        self.capacity = max(1, MAX_CELLS // (self.n_draws * (len(self.ancestry.names) + 1)))

        generator = torch.Generator().manual_seed(seed)
        sources = [key for name in self.ancestry.names for key in Variable(model, name).sources]
        keys, least = dict.fromkeys([*sources, *outcome.sources]), math.inf
        for _ in range(MAX_TRIES):
            noise = {k: latin_normal(self.n_groups, size, generator).to(model.dtype) for k in keys}
            if (imbalance := self._imbalance(noise)) < least:
                self.noise, least = noise, imbalance
            if least <= BALANCE:
                break

    def under(self, model: Model, outcome: Outcome) -> "Simulation":
        """The same draws for another fit of the graph, so that only the fits differ."""
        other = copy.copy(self)
        other.model, other.outcome = model, outcome
        return other

    def _imbalance(self, noise: dict[Any, Tensor]) -> float:
        """How far these draws put the outcome from its mean over many more, in its deviations.

        A long tail can be drawn too often or too seldom. Such noise is drawn anew.
        """
        if self.outcome.known_mean is None or self.n_draws > CHECK_DRAWS // 4:
            return 0.0
        (mean, scale), nothing = self.outcome.known_mean, torch.zeros(1, len(self.ancestry.names))
        trial = copy.copy(self)
        trial.noise = noise
        baseline = trial._group_means(nothing.bool().numpy(), nothing.double()).mean()
        return abs(float(baseline) - mean) / scale

    def values(self, coalitions: np.ndarray, rows: Tensor, advance: OnBatch) -> Tensor:
        """Replicates (K, B, 1 + groups), for coalitions (K, ancestors) and codes (B, ancestors)."""
        step = max(1, self.capacity // len(rows))
        parts = []
        for start in range(0, len(coalitions), step):
            parts.append(self._group_means(coalitions[start : start + step], rows))
            advance(len(parts[-1]) * len(rows))
        means = torch.cat(parts)
        if (bad := ~means.isfinite().flatten(1).all(1).numpy()).any():
            names = list(compress(self.ancestry.names, coalitions[bad.argmax()]))
            raise ValueError(
                f"The outcome is NaN or infinite with the coalition {names} set. A model must "
                "accept every value that the causal model can draw."
            )
        total = means.sum(-1, keepdim=True)
        return torch.cat([total / self.n_groups, (total - means) / (self.n_groups - 1)], dim=-1)

    @torch.no_grad()
    def _group_means(self, coalitions: np.ndarray, rows: Tensor) -> Tensor:
        """Draw the free variables, each once for all the coalitions that give it equal parents.

        `tables[name]` (versions, B, draws) holds a variable's distinct versions, of which the first
        is the rows' own value. `versions[name]` (K,) says which one each coalition has.
        """
        _, free = self.ancestry.split(coalitions)
        tables: dict[Name, Tensor] = {}
        versions: dict[Name, np.ndarray] = {}

        def compute(node: Variable | ModelOutcome, wanted: np.ndarray) -> tuple[Tensor, np.ndarray]:
            """The node's versions, and which one each wanted coalition has."""
            keys = np.zeros((wanted.sum(), len(node.reads) + 1), dtype=np.int64)
            for column, name in enumerate(node.reads):
                keys[:, column] = versions[name][wanted]
            keys, inverse = np.unique(keys, axis=0, return_inverse=True)
            drawn = torch.empty(len(keys), len(rows), self.n_draws, dtype=torch.float64)
            step = max(1, node.batch_size // self.n_draws)
            for lines in torch.arange(len(keys) * len(rows)).split(step):
                key, row = lines // len(rows), lines % len(rows)
                picks = zip(node.reads, torch.from_numpy(keys)[key].T, strict=False)
                parents = [tables[name][version, row].flatten() for name, version in picks]
                noise = [self.noise[source].repeat(len(lines)) for source in node.sources]
                drawn[key, row] = node(parents, noise).reshape(len(lines), -1)
            return drawn, inverse.reshape(-1)

        for position, name in enumerate(self.ancestry.names):
            tables[name] = rows[None, :, position, None].expand(-1, -1, self.n_draws)
            versions[name] = np.zeros(len(coalitions), dtype=np.int64)
            if (wanted := free[:, position]).any():
                drawn, inverse = compute(Variable(self.model, name), wanted)
                tables[name] = torch.cat([tables[name], drawn])
                versions[name][wanted] = 1 + inverse

        drawn, inverse = compute(self.outcome, np.ones(len(coalitions), dtype=bool))
        return drawn.unflatten(-1, (self.n_groups, -1)).mean(-1)[torch.tensor(inverse)]


def latin_normal(n_groups: int, size: int, generator: torch.Generator) -> Tensor:
    """Independent groups, end to end. Each has a draw in each of `size` equally likely slices."""
    order, offset = torch.rand(2, n_groups, size, generator=generator, dtype=torch.float64)
    return normal_quantiles((order.argsort() + offset) / size).flatten()
