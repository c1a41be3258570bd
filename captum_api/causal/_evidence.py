"""Which interventions are enough for the outcome, and which it cannot do without."""

from dataclasses import replace

from torch import Tensor

from ..estimators import Settings, with_findings
from ..explanation import Evidence, Explanation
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


def add_evidence(
    explanation: Explanation,
    simulation: Simulation,
    rows: Tensor,
    positions: list[int],
    settings: Settings,
) -> Explanation:
    """`positions` holds each ancestor's place among the explanation's features."""
    if not positions:
        none = Evidence([], [], True, float(settings.evidence or 0))
        return replace(explanation, evidence=[none] * len(rows))
    # Exact values have met every class of coalitions, so the search evaluates no new one.
    is_exact = explanation.estimator == "exact"
    has_table = is_exact and len(positions) <= MAX_TABLE_FEATURES
    spent = 0 if is_exact else explanation.n_evaluations

    def placed(sets: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        return [tuple(positions[member] for member in members) for members in sets]

    records, count = [], explanation.n_evaluations
    for one, row in zip(explanation, rows, strict=True):
        guides = {name: getattr(one, name) for name in ("values", "shapley", "solo")}
        guides = {name: g[:, positions].cpu() for name, g in guides.items() if g is not None}
        game, own = (
            RowGame(simulation, row),
            replace(one, run=replace(one.run, n_evaluations=spent), **guides),
        )
        (found,) = with_findings(game, own, settings, exact=has_table).evidence or []
        sets = {kind: placed(getattr(found, kind)) for kind in ("sufficient", "necessary")}
        records.append(replace(found, **sets))
        count = count if is_exact else max(count, spent + len(game.game.cache))
    return replace(explanation, evidence=records, run=replace(explanation.run, n_evaluations=count))
