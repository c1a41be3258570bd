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
# The prompts that a search for covers may take however few the sources are.
_LEAST_SEARCH = 20


def estimate_with_roles(
    game: Game, settings: Settings, names: list[str], answer: Answer
) -> Explanation:
    """The explanation of `answer`, with `leave_one_out`, `roles` and `copies` unless it is solo."""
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
    verdicts = answer.support or ["supported"] * len(change)
    is_supported = torch.tensor([verdict == "supported" for verdict in verdicts])
    # A source that makes an unlikely answer still less likely by itself sets no standard.
    seen = torch.maximum(alone.abs(), solo.abs().where(change <= 0, solo)).amax(0)
    least = _raising(answer, inquiry.empty, math.log(_LEAST_FACTOR))
    # Where sources for and against cancel, what is left of the change is no measure of them.
    cancel = change.abs() < seen / 2
    whole = seen.where(cancel, change.abs()).where(change.abs().maximum(seen) > least, 0)
    # Without support there is nothing to compare with, so an effect must be large in itself.
    large = _raising(answer, inquiry.full, answer.min_gain or 0).where(~is_supported, 0)
    enough = evidence or _USUAL_EVIDENCE
    has_sets = (change.abs() > least) & (~cancel | bool(evidence))
    suffices = has_sets & (solo / change >= enough)
    breaks = has_sets & (alone / change > 1 - enough)
    roles, copies = [], []
    for output, covers in enumerate(_covers(e, inquiry, whole, seen, is_supported)):
        own, by_itself, m = alone[:, output], solo[:, output], float(whole[output])
        reach, against = (_reach(own, covers, side) for side in (1, -1))
        if not cancel[output]:
            largest = (against if change[output] < 0 else reach).max()
            m = min(m, float(largest.maximum(_CLEAR * seen[output])))
        # A copy may have no cover, where removing the others makes room for a rival answer.
        reach = reach.maximum(by_itself.where(by_itself >= _SUPPORTS * by_itself.max(), 0))
        found = [_role(m, *source) for source in zip(own, reach, against, strict=True)]
        for i, harm in _harms(inquiry, output, found, _SUPPORTS * m).items():
            against[i].clamp_(min=harm)
            found[i] = _role(m, own[i], reach[i], against[i])
        # A source that is a necessary or a sufficient set by itself has no role on the other side.
        for i in (breaks | suffices)[:, output].nonzero()[:, 0].tolist():
            if change[output] < 0:
                found[i], against[i] = AGAINST, against[i].maximum(-by_itself[i])
            elif found[i] == AGAINST and cancel[output]:  # It only tips what is left.
                found[i] = UNUSED
            elif found[i] in (UNUSED, AGAINST):
                found[i] = NEEDED if breaks[i, output] else BACKED_UP
        if not is_supported[output]:
            opposes = zip(found, against >= large[output], strict=True)
            found = [AGAINST if role == AGAINST and much else UNUSED for role, much in opposes]
        roles.append(found)
        copies.append(_copies(found, [one for one in covers if one.loss >= _SUPPORTS * m]))
    return replace(e, subject=replace(answer, roles=roles, copies=copies))


def _raising(answer: Answer, outputs: Tensor, nats: float) -> Tensor:
    """The changes, on the answer's scale, that add this much to the outputs' log probabilities."""
    added = torch.full_like(outputs, nats)
    return added if answer.scale == "log" else outputs * added.expm1()


def _covers(
    e: Explanation, inquiry: Inquiry, whole: Tensor, seen: Tensor, is_supported: Tensor
) -> list[list[Backup]]:
    """For each output, the covers of sources against the answer, and of those for it."""
    units = torch.stack([whole * is_supported, -whole], 1)
    # Only a loss that is clear beside m can decide a role. A search goes by a guess at m, and the
    # table lists all down to the least that m can be.
    if inquiry.table is None:
        m = seen.maximum(inquiry.guides.abs().amax((0, 1))).minimum(whole)
    else:
        m = _CLEAR * seen.maximum(whole / inquiry.n)
    shares = _CLEAR * m[:, None] / units.abs()
    # Its prompts are the longest, so it gets a third as many as the values.
    n_left_out = len(e.run.screened_out or [])
    most = max((inquiry.n - n_left_out) ** 2 // 3, _LEAST_SEARCH) + n_left_out // 2
    found = find_covers(inquiry, units, shares, most)
    for output, covers in enumerate(found if e.backups else []):
        covers += entry_at(e.backups, (0, output)[: e.output.ndim])
    return found


def _reach(alone: Tensor, covers: list[Backup], side: int) -> Tensor:
    reach = side * alone
    for one in covers:
        reach[one.feature] = max(float(reach[one.feature]), side * one.loss)
    return reach


def _harms(inquiry: Inquiry, output: int, roles: list[str], least: float) -> dict[int, float]:
    """What the sources that lower the answer by themselves take from its supporters.

    False copies may have no cover, since the model need not mind two more than one. But half of a
    chain of facts lowers the answer by itself too, and does no harm beside the other half.
    """
    supporters = [i for i, role in enumerate(roles) if role in (NEEDED, BACKED_UP)]
    lowers = (-inquiry.solo[:, output] >= least).tolist()
    suspects = [i for i, role in enumerate(roles) if least and role == UNUSED and lowers[i]]
    if not suspects:
        return {}
    values = inquiry.ask(output, [supporters, *([*supporters, i] for i in suspects)])
    return {i: values[0] - value for i, value in zip(suspects, values[1:], strict=False)}


def _role(m: float, alone: Tensor, reach: Tensor, against: Tensor) -> str:
    if not m:
        return UNUSED
    if alone >= _CLEAR * m and alone >= reach / 2:
        return NEEDED
    if reach >= _SUPPORTS * m:
        return BACKED_UP
    return AGAINST if against >= _CLEAR * m and against >= reach else UNUSED


def _copies(roles: list[str], covers: list[Backup]) -> list[list[int]]:
    supporters = {i for i, role in enumerate(roles) if role in (NEEDED, BACKED_UP)}
    groups = backup_groups(one_for_each_feature(covers), 0)
    return [own for group in groups if len(own := sorted(supporters.intersection(group))) > 1]
