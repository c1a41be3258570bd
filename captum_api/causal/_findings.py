"""Evidence and backups among the interventions of each row."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..estimators import Settings, with_findings
from ..explanation import Backup, Evidence, Explanation, renumbered
from ..game import Game, OnBatch
from ._simulation import Simulation
from ._solving import MAX_TABLE_FEATURES, CausalGame


class RowGame(Game):
    """ν of one row, over the outcome's ancestors and without replicates."""

    result_dtype, shape = CausalGame.result_dtype, (1,)

    def __init__(self, simulation: Simulation, row: Tensor) -> None:
        self.game, self.n_features = CausalGame(simulation, row[None], lambda _: None), len(row)

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self.game.values(coalitions)[..., 0]


def add_findings(
    explanation: Explanation,
    simulation: Simulation,
    rows: Tensor,
    positions: list[int],
    settings: Settings,
) -> Explanation:
    """`positions` holds each ancestor's place among the explanation's features."""
    # Exact values have met every class of coalitions, so the search evaluates no new one.
    is_exact = explanation.estimator == "exact"
    has_table = is_exact and len(positions) <= MAX_TABLE_FEATURES
    spent = 0 if is_exact else explanation.n_evaluations

    count, lost = explanation.n_evaluations, 0 * explanation.values
    evidence = [Evidence([], [], not positions, settings.evidence or 0)] * len(rows)
    backups: list[list[Backup]] = [[] for _ in rows]
    for i in torch.arange(len(rows))[
        explanation.output.isfinite().cpu() & bool(positions)
    ].tolist():
        one, game = explanation[i], RowGame(simulation, rows[i])
        guides = {name: getattr(one, name) for name in ("values", "shapley", "solo")}
        guides = {name: g[:, positions].cpu() for name, g in guides.items() if g is not None}
        own = replace(one, run=replace(one.run, n_evaluations=spent), **guides)
        found: Any = with_findings(game, own, settings, exact=has_table)
        if settings.evidence:
            evidence[i] = renumbered(found.evidence[0], positions)
        if settings.backups:
            lost[i, positions] = found.leave_one_out[0].to(lost)
            backups[i] = renumbered(found.backups[0], positions)
        count = count if is_exact else max(count, spent + len(game.game.cache))
    fields: dict[str, Any] = {"backups": backups, "leave_one_out": lost} if settings.backups else {}
    fields |= {"evidence": evidence} if settings.evidence else {}
    return replace(explanation, **fields, run=replace(explanation.run, n_evaluations=count))
