"""What each source does for an answer: needed, backed up by another, against it, or unused."""

from dataclasses import replace
from typing import Any

import networkx
import torch
from torch import Tensor

from ..explanation import Explanation
from ..game import Game

NEEDED, BACKED_UP, AGAINST, UNUSED = "needed", "backed up", "against", "unused"

# Shares of the largest effect that any source has on the output.
_SUPPORTS, _MISSED, _OPPOSES = 0.5, 0.25, 0.15
# The share of its API value that the answer must lose without a source, for it to be needed.
_LOST = 0.5
# Where no source changes the probability by this factor, none has a role.
_LEAST_FACTOR = 1.1


def with_roles(explanation: Explanation, game: Game) -> Explanation:
    """Adds `leave_one_out`, and `roles` and `copies` if the interactions were seen."""
    e, n = explanation, game.n_features
    kept = torch.ones(n, dtype=torch.bool)
    kept[e.screened_out or []] = False
    without_each = kept & (kept.nonzero() != torch.arange(n))
    values = game.values(torch.cat([kept[None], without_each]))
    leave_one_out = torch.zeros_like(e.values)
    leave_one_out[..., kept] = (values[0] - values[1:]).movedim(0, -1).to(e.values)
    e = replace(e, leave_one_out=leave_one_out)
    if e.solo is None or e.positive is None or e.shapley is None or e.negative_pairs is None:
        return e

    if e.scale == "log":
        least = torch.full_like(e.output, _LEAST_FACTOR).log()
    else:
        least = e.baseline_output * (_LEAST_FACTOR - 1)
    parts = (part.view(-1, n) for part in (e.solo + e.positive, e.shapley, leave_one_out))
    roles = [_roles(*output) for output in zip(*parts, least.flatten(), strict=True)]
    pairs = e.negative_pairs.view(-1, n, n)
    copies = [_copies(*output) for output in zip(roles, pairs, strict=True)]
    subject: Any = e.subject
    return replace(e, subject=replace(subject, roles=roles, copies=copies))


def _roles(api: Tensor, shapley: Tensor, lost: Tensor, least: Tensor) -> list[str]:
    largest = torch.maximum(api.max(), shapley.abs().max())

    def role(i: int) -> str:
        if largest <= least:
            return UNUSED
        if shapley[i] <= -_OPPOSES * largest:
            return AGAINST
        if lost[i] >= max(_LOST * api[i], _MISSED * largest):
            return NEEDED
        return BACKED_UP if api[i] >= _SUPPORTS * largest else UNUSED

    return [role(i) for i in range(len(api))]


def _copies(roles: list[str], negative_pairs: Tensor) -> list[list[int]]:
    """Groups of backed-up sources. Each is joined to those that it overlaps with most."""
    members = [i for i, role in enumerate(roles) if role == BACKED_UP]
    if not members:
        return []
    overlap = -(negative_pairs + negative_pairs.T)[members][:, members]
    linked = (overlap > 0) & (overlap >= overlap.amax(1, keepdim=True) / 2)
    graph = networkx.Graph([(members[i], members[j]) for i, j in linked.nonzero().tolist()])
    return sorted(sorted(group) for group in networkx.connected_components(graph))
