"""What each source does for an answer: needed, backed up by another, against it, or unused.

A source's *reach* is its largest checked loss, alone or without a cover. It has one for the answer
and one against it. Roles compare these with m, the largest reach.
"""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..estimators import Inquiry, Settings, estimate, find_covers, one_for_each_feature
from ..explanation import Backup, Explanation, backup_groups, entry_at
from ..explanation.subjects import Answer
from ..game import Game

NEEDED, BACKED_UP, AGAINST, UNUSED = "needed", "backed up", "against", "unused"

# Shares of m: a loss alone, or an effect against the answer, that is clear; a supporter's reach.
_CLEAR, _SUPPORTS = 0.25, 0.5
# Where no source changes the probability by this factor, none has a role.
_LEAST_FACTOR = 1.1
# The most prompts, for each source and output, of the search for copies on one side.
_PROMPTS = 3


def estimate_with_roles(
    game: Game, settings: Settings, names: list[str], answer: Answer
) -> Explanation:
    """The explanation of `answer`, with `leave_one_out`, `roles` and `copies`."""
    # Each source is left out, and tried alone.
    own = replace(settings, preferences=replace(settings.preferences, checks=2))
    enough = settings.evidence or Settings(evidence=True).evidence or 1
    found = estimate(game, own, names, follow_up=partial(_with_roles, answer, enough))
    return replace(found, subject=found.subject or answer)


def _with_roles(answer: Answer, enough: float, e: Explanation, inquiry: Inquiry) -> Explanation:
    alone, solo, change = inquiry.leave_one_out, inquiry.solo, inquiry.change
    seen = torch.maximum(alone.abs(), solo.abs()).amax(0)
    # Where the sources nearly cancel, the change is no measure of them.
    whole = change.abs().maximum(_CLEAR * seen)
    least = (
        math.log(_LEAST_FACTOR) if answer.scale == "log" else inquiry.empty * (_LEAST_FACTOR - 1)
    )
    whole = whole.where(seen.maximum(whole) > least, 0)
    likely = seen.maximum(inquiry.guides.abs().amax((0, 1))) / whole
    # A table lists every cover. A search needs to find only those that may decide a role.
    likely = likely.clamp(max=1) * (1 / 2 if inquiry.table is None else 1e-3)
    most = _PROMPTS * inquiry.n
    covers_for = find_covers(inquiry, whole, _SUPPORTS * likely, most)
    covers_against = find_covers(inquiry, -whole, _CLEAR * likely, most)

    roles, copies = [], []
    for output, (own, opposed) in enumerate(zip(covers_for, covers_against, strict=True)):
        listed = entry_at(e.backups, (0, output)[: e.output.ndim]) if e.backups else []
        own, opposed = own + listed, opposed + listed
        reach = _reach(alone[:, output], own, 1), _reach(alone[:, output], opposed, -1)
        m = min(float(reach[int(change[output] < 0)].max()), float(whole[output]))
        m = max(m, _CLEAR * min(float(seen[output]), float(whole[output])))
        # What is a sufficient or a necessary set by itself is never unused.
        decides = (solo[:, output] / change[output] >= enough) | (
            alone[:, output] / change[output] > 1 - enough
        )
        decides = decides * (change[output].sign() * (change[output].abs() >= m))
        by_source = zip(*(p.tolist() for p in (alone[:, output], *reach, decides)), strict=True)
        roles.append([_role(m, *source) for source in by_source])
        copies.append(_copies(roles[-1], [one for one in own if one.loss >= _SUPPORTS * m]))
    return replace(e, subject=replace(answer, roles=roles, copies=copies))


def _reach(alone: Tensor, covers: list[Backup], side: int) -> Tensor:
    reach = side * alone
    for one in covers:
        reach[one.feature] = max(float(reach[one.feature]), side * one.loss)
    return reach


def _role(m: float, alone: float, reach: float, reach_against: float, decides: float) -> str:
    """`decides` is the side of the change, if the source alone makes or breaks that; else 0."""
    if not m:
        return UNUSED
    if alone >= max(_CLEAR * m, reach / 2):
        return NEEDED
    if reach >= _SUPPORTS * m:
        return BACKED_UP
    if decides > 0:
        return NEEDED if alone > m / 5 else BACKED_UP
    return AGAINST if decides < 0 or reach_against >= max(_CLEAR * m, reach) else UNUSED


def _copies(roles: list[str], covers: list[Backup]) -> list[list[int]]:
    supporters = {i for i, role in enumerate(roles) if role in (NEEDED, BACKED_UP)}
    groups = backup_groups(one_for_each_feature(covers), 0)
    return [own for group in groups if len(own := sorted(supporters.intersection(group))) > 1]
