"""What each source does for an answer: needed, backed up by another, against it, or unused.

A source's *reach* is its largest checked loss, alone or without a cover. It has one for the answer
and one against it. Roles compare these with m, the largest reach.
"""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..estimators import RULES, Inquiry, Settings, estimate, find_covers, one_for_each_feature
from ..explanation import Backup, Explanation, backup_groups, entry_at
from ..explanation.subjects import Answer
from ..game import Game

NEEDED, BACKED_UP, AGAINST, UNUSED = "needed", "backed up", "against", "unused"

# Shares of m: a loss alone, or an effect against the answer, that is clear; a supporter's reach.
_CLEAR, _SUPPORTS = 0.25, 0.5
# Where no source changes the probability by this factor, none has a role.
_LEAST_FACTOR = 1.1
_USUAL_EVIDENCE = Settings(evidence=True).evidence or 1


def estimate_with_roles(
    game: Game, settings: Settings, names: list[str], answer: Answer
) -> Explanation:
    """The explanation of `answer`, with `leave_one_out`, `roles` and `copies`."""
    if not RULES[settings.rule].interacts:
        return replace(estimate(game, settings, names), subject=answer)
    # Each source is left out, and tried alone.
    own = replace(settings, preferences=replace(settings.preferences, checks=2))
    found = estimate(game, own, names, follow_up=partial(_with_roles, answer, settings.evidence))
    return replace(found, subject=found.subject or answer)


def _with_roles(
    answer: Answer, evidence: float | None, e: Explanation, inquiry: Inquiry
) -> Explanation:
    alone, solo, change = inquiry.leave_one_out, inquiry.solo, inquiry.change
    seen = torch.maximum(alone.abs(), solo.abs()).amax(0)
    is_log = answer.scale == "log"
    least = math.log(_LEAST_FACTOR) if is_log else inquiry.empty * (_LEAST_FACTOR - 1)
    # Where sources for and against cancel, what is left of the change is no measure of them.
    cancel = change.abs() < seen / 2
    whole = seen.where(cancel, change.abs()).where(change.abs().maximum(seen) > least, 0)
    enough = evidence or _USUAL_EVIDENCE
    has_sets = (change.abs() > least) & (~cancel | bool(evidence))
    suffices = has_sets & (solo / change >= enough)
    breaks = has_sets & (alone / change > 1 - enough)
    roles, copies = [], []
    for output, covers in enumerate(_covers(e, inquiry, whole, seen)):
        own, m = alone[:, output], float(whole[output])
        reach, against = (_reach(own, covers, side) for side in (1, -1))
        if not cancel[output]:
            m = min(
                m, max(_CLEAR * float(seen[output]), *(against if change[output] < 0 else reach))
            )
        sources = zip(own.tolist(), solo[:, output].tolist(), reach, against, strict=True)
        found = [_role(m, *source) for source in sources]
        # A source that is a necessary or a sufficient set by itself has a role on that side.
        for i in (breaks | suffices)[:, output].nonzero()[:, 0].tolist():
            if change[output] < 0:
                found[i] = AGAINST
            elif found[i] in (UNUSED, AGAINST):
                found[i] = NEEDED if breaks[i, output] else BACKED_UP
        if answer.support and answer.support[output] != "supported":
            found = [role if role == AGAINST else UNUSED for role in found]
        roles.append(found)
        copies.append(_copies(found, [one for one in covers if one.loss >= _SUPPORTS * m]))
    return replace(e, subject=replace(answer, roles=roles, copies=copies))


def _covers(e: Explanation, inquiry: Inquiry, whole: Tensor, seen: Tensor) -> list[list[Backup]]:
    """For each output, the covers of sources for the answer and against it."""
    units = whole[:, None] * torch.tensor([1, -1])
    # Only a loss that is clear beside m can decide a role. A search goes by a guess at m, and the
    # table lists all down to the least that m can be.
    if inquiry.table is None:
        m = seen.maximum(inquiry.guides.abs().amax((0, 1))).minimum(whole)
    else:
        m = _CLEAR * seen.maximum(whole / inquiry.n)
    shares = _CLEAR * m[:, None] / units.abs()
    # It adds a third to the values' prompts, or 2.5 for each source where those were few.
    found = find_covers(inquiry, units, shares, max(e.run.n_evaluations // 3, 5 * inquiry.n // 2))
    for output, covers in enumerate(found if e.backups else []):
        covers += entry_at(e.backups, (0, output)[: e.output.ndim])
    return found


def _reach(alone: Tensor, covers: list[Backup], side: int) -> list[float]:
    reach = (side * alone).tolist()
    for one in covers:
        reach[one.feature] = max(reach[one.feature], side * one.loss)
    return reach


def _role(m: float, alone: float, solo: float, reach: float, against: float) -> str:
    if not m:
        return UNUSED
    if alone >= max(_CLEAR * m, reach / 2):
        return NEEDED
    if reach >= _SUPPORTS * m:
        return BACKED_UP
    # False copies may have no cover, since the model need not mind two more than one.
    against = max(against, -solo if -solo >= _SUPPORTS * m else 0)
    return AGAINST if against >= max(_CLEAR * m, reach) else UNUSED


def _copies(roles: list[str], covers: list[Backup]) -> list[list[int]]:
    supporters = {i for i, role in enumerate(roles) if role in (NEEDED, BACKED_UP)}
    groups = backup_groups(one_for_each_feature(covers), 0)
    return [own for group in groups if len(own := sorted(supporters.intersection(group))) > 1]
