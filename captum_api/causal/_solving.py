"""The causal game, solved with one value for each class of coalitions or by an estimator."""

import sys
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..estimators import Plan, Preferences, Settings, estimate, make_plan
from ..game import Game, OnBatch
from ._ancestry import Ancestry, Name
from ._graph import CausalGraph
from ._scm import check_draws
from ._simulation import MAX_CELLS, Simulation

MAX_TABLE_FEATURES = 16  # for the table of all 2^n coalitions, most of them from the cache
CACHED_WALKS = 100
EVIDENCE_SHARE = 0.2  # of the budget, which the walks leave to the search
CLASSES_PER_PASS = 4096


class Outline(Game):
    """The sizes of a causal game, which are enough for a plan."""

    result_dtype = torch.float64
    shape: tuple[int, ...] = (1,)
    fewer_features = "merge variables of the graph"

    def __init__(self, n_features: int, n_classes: int | None) -> None:
        self.n_features, self.n_classes = n_features, n_classes

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        raise NotImplementedError("An outline has no fitted model.")


class CausalGame(Outline):
    """ν over the outcome's ancestors, cached by irreducible coalition.

    Its outputs for a row are the simulation's replicates, so a solver computes those of its result
    along the way.
    """

    def __init__(
        self, simulation: Simulation, rows: Tensor, advance: OnBatch, n_classes: int | None = None
    ) -> None:
        super().__init__(rows.shape[1], n_classes)
        self.simulation, self.rows, self.advance = simulation, rows, advance
        self.shape = (len(rows), 1 + simulation.n_groups)
        self.cache: dict[bytes, Tensor] = {}

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        bases, _ = self.simulation.ancestry.split(coalitions.numpy())
        keys = [packed.tobytes() for packed in np.packbits(bases, axis=1)]
        if new := {key: line for line, key in enumerate(keys) if key not in self.cache}:
            values = self.simulation.values(bases[list(new.values())], self.rows, self.advance)
            self.cache.update(zip(new, values, strict=True))
        self.advance((len(keys) - len(new)) * len(self.rows))
        return torch.stack([self.cache[key] for key in keys])

    def sides(self, direction: str, empty: Tensor, full: Tensor) -> Tensor:
        """A row's replicates all take the side of its mean."""
        sides = super().sides(direction, empty, full).view(self.shape)
        return sides[:, :1].expand(self.shape).reshape(full.shape)

    def shapley_by_classes(self) -> tuple[Tensor, Tensor, Tensor]:
        ancestry = self.simulation.ancestry
        shapley = torch.zeros(*self.shape, self.n_features, dtype=torch.float64)
        bases, ends = ancestry.bases(), dict[str, Tensor]()
        while some := list(islice(bases, CLASSES_PER_PASS)):
            basis, free = map(torch.tensor, ancestry.split(ancestry.to_matrix(some)))
            values = self.simulation.values(basis.numpy(), self.rows, self.advance)
            empty, ends["output"] = ends.setdefault("baseline_output", values[0]), values[-1]
            # A variable's weights add up to 0, so subtracting ν(∅) only spares digits.
            weights = _shares(basis, free) - _shares(free, basis)
            shapley += torch.einsum("kbg,kn->bgn", values - empty, weights)
        return ends["baseline_output"], ends["output"], shapley


def _shares(own: Tensor, other: Tensor) -> Tensor:
    r"""(K, n): the weight of each class's value in the Shapley values of the variables in `own`.

    With b members and f free variables, a member gains $1 / (b \binom{b+f}{b})$ of it, and a free
    variable loses $1 / (f \binom{b+f}{b})$.
    """
    b, f = own.sum(1, keepdim=True).clamp(min=1).double(), other.sum(1, keepdim=True).double()
    return own * (b.lgamma() + (f + 1).lgamma() - (b + f + 1).lgamma()).exp()


class Route(NamedTuple):
    """The plan, and the number of classes if they fit the budget."""

    plan: Plan
    n_classes: int | None


def find_route(ancestry: Ancestry, settings: Settings, n_draws: int, capped: bool = True) -> Route:
    """Where the classes fit the budget, any coalition comes from the cache and costs little.

    Unless it is `capped`, the budget does not bound walks whose number the user chose.
    """
    n, budget = len(ancestry.names), settings.max_evaluations
    check_draws("n_draws", n_draws, n + 1, least=2)  # One draw shows no error.
    if (count := ancestry.count(budget)) <= budget:
        exact = max(2**MAX_TABLE_FEATURES, budget)
        wishes = Preferences(exact=exact, walks=(2, CACHED_WALKS))
    else:
        spare = int(EVIDENCE_SHARE * budget) if settings.evidence or settings.backups else 0
        shared = 3 * n if settings.needs_interactions else 2
        wishes = Preferences(evaluations=budget - spare - shared, walks=(2, budget))
        if settings.n_samples and not capped and settings.estimator != "exact":
            budget = sys.maxsize
    settings = replace(settings, preferences=wishes, max_evaluations=budget)
    if n == 0:  # Nothing is left to estimate.
        settings = replace(settings, rule="shapley", pairs=False, estimator="exact")
    outline = Outline(n, count if wishes.exact else None)
    return Route(make_plan(outline, settings), outline.n_classes)


def count_walks(
    graph: CausalGraph,
    outcome: Name,
    *,
    rule: str = "shapley",
    n_draws: int = 1000,
    max_evaluations: int = 10_000,
    evidence: bool | float | None = None,
    backups: bool | float | None = None,
    estimator: str = "auto",
) -> int:
    """The walks that `DoShapley.explain` would sample for a variable, or 0 if it would be exact.

    It needs no fitted model, and refuses the options that `explain` would refuse.
    """
    settings = Settings(
        rule=rule,
        estimator=estimator,
        max_evaluations=max_evaluations,
        evidence=evidence,
        backups=backups,
    )
    plan, _ = find_route(graph._ancestry(graph.parents(outcome)), settings, n_draws)
    return 0 if plan.is_exact else plan.values.walks


def solve(simulation: Simulation, route: Route, rows: Tensor, advance: OnBatch) -> dict[str, Any]:
    """The fields of an explanation, in float64, with a column for each ancestor of the outcome."""
    plan, n_classes = route
    settings = replace(plan.values.settings, evidence=None, backups=None)
    cached_rows = MAX_CELLS // 4 // (plan.evaluations * (1 + simulation.n_groups))
    is_by_classes = plan.is_exact and not settings.needs_interactions
    size = simulation.capacity // plan.evaluations
    size = size if is_by_classes else min(simulation.capacity // 16, cached_rows)
    parts = []
    for some in rows.split(max(1, size)):  # One seed gives them all the same walks.
        game = CausalGame(simulation, some, advance, n_classes)
        found = estimate(game, settings, plan=plan)
        freedom = min(found.run.freedom, simulation.n_groups - 1)
        count = len(game.cache) or found.n_evaluations
        run = replace(found.run, n_evaluations=count, freedom=freedom)
        part = {key: t[:, 0].clone() for key, t in vars(found).items() if torch.is_tensor(t)}
        left = found.values[:, 1:]  # each without one group of draws
        jackknife = (simulation.n_groups - 1) * (left - left.mean(1, True)).square().mean(1)
        part["std_error"] = part["std_error"].hypot(jackknife.sqrt())
        parts.append(part)
    return {"run": run} | {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
