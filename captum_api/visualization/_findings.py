"""What was found of one part of an answer: its verdict, its sources by role, and one sentence."""

from typing import NamedTuple

from ..explanation import Explanation, evidence_at
from ._labels import short_names

NO_VERDICT = "no verdict"
_MOST_NAMES = 4
_WITHOUT_SOURCES = {
    "from memory": "The model says this without any source, so it relies on none",
    "unsupported": "No source supports this, and the model is not sure of it without them",
}
# By the kind of section; `{}` takes the names of its sources.
_RELIANCE = {
    "needed": "on {}",
    "copies": "on {}, which stand in for one another",
    "replaceable": "on {}, for which others can stand in",
}


class Section(NamedTuple):
    """Sources of one kind, the strongest first. `side` is 1 for the part, -1 against it, or 0."""

    kind: str
    members: list[int]
    side: int


def verdict_of(explanation: Explanation, output: int) -> str:
    return NO_VERDICT if explanation.support is None else explanation.support[output]


def source_sections(explanation: Explanation, output: int) -> list[Section]:
    """The sources by role. Those that the screen left out are listed only if they have one."""
    e, values = explanation, explanation.values.flatten(0, -2)[output]
    roles = e.roles[output] if e.roles else ["unused"] * len(values)
    hidden = {i for i in e.screened_out or [] if roles[i] == "unused"}
    left = [i for i in values.argsort(descending=True, stable=True).tolist() if i not in hidden]

    def take(kind: str, wanted: str | list[int], side: int) -> Section:
        """Those with this role, or in this list, that no section has yet."""
        own = [i for i in left if (i in wanted if isinstance(wanted, list) else roles[i] == wanted)]
        left[:] = [i for i in left if i not in own]
        return Section(kind, own, side)

    mixed = take("mixed", _mixed(e, output, roles), 0)
    if verdict_of(e, output) in _WITHOUT_SOURCES:
        sections = [mixed, take("against", "against", 0), take("not relied on", left, 0)]
    elif e.roles is None:
        helps = [i for i in left if values[i] > 0]
        sections = [take("helps", helps, 1), take("does not help", left, -1)]
    else:
        copies = [take("copies", group, 1) for group in (e.copies[output] if e.copies else [])]
        sections = [take("needed", "needed", 1), *copies, take("replaceable", "backed up", 1)]
        sections += [mixed, take("against", "against", -1), take("little effect", left, 0)]
    return [section for section in sections if section.members]


def _mixed(e: Explanation, output: int, roles: list[str]) -> list[int]:
    """The sources whose role is on one side, and that a set of the evidence has on the other."""
    index = (0, output)[: e.output.ndim]
    if (evidence := evidence_at(e, index)) is None:
        return []
    others = ["against"] if e.output[index] >= e.baseline_output[index] else ["needed", "backed up"]
    return [i for s in evidence.sufficient + evidence.necessary for i in s if roles[i] in others]


def finding(explanation: Explanation, output: int) -> str:
    """One plain sentence."""
    e, names, verdict = explanation, short_names(explanation), verdict_of(explanation, output)
    named = [(kind, [names[i] for i in own]) for kind, own, _ in source_sections(e, output)]
    best = relied_on(e, output)
    relied = [_RELIANCE[kind].format(_listed(own)) for kind, own in named if kind in _RELIANCE]
    if verdict in _WITHOUT_SOURCES:
        clauses = [_WITHOUT_SOURCES[verdict]]
    elif verdict == NO_VERDICT:
        lead = f"{_listed(best)} came first" if best else "none stood out"
        clauses = [f"The sources were only compared with each other, and {lead}"]
    elif relied:
        clauses = [f"The model relies {', and '.join(relied)}"]
    elif best:
        clauses = [f"The model relies on the sources, and {_listed(best)} helps most by itself"]
    else:
        clauses = ["The model relies on the sources together, and on none in particular"]
    if against := dict(named).get("against"):
        clauses.append(f"{_listed(against)} make{'s' * (len(against) == 1)} it less likely")
    if verdict != "unsupported" and (inside := _unsupported_within(e, output)):
        clauses.append(f"but no source supports {' or '.join(inside)}")
    return "; ".join(clauses) + "."


def _listed(names: list[str]) -> str:
    names = [f"“{name}”" for name in names]
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def relied_on(explanation: Explanation, output: int) -> list[str]:
    """The names of the sources for this part. Without roles, that of the one that helps most."""
    names, sections = short_names(explanation), source_sections(explanation, output)
    best = [names[i] for section in sections if section.side > 0 for i in section.members]
    return best if explanation.roles else best[:1]


def sets_note(explanation: Explanation, output: int) -> str:
    """What keeps the evidence and the backups from being read as support. It may be empty."""
    e, index = explanation, (0, output)[: explanation.output.ndim]
    if e.output[index] < e.baseline_output[index]:
        return "The sources lower its probability, so what follows is about that fall."
    is_small = verdict_of(e, output) in _WITHOUT_SOURCES
    return "What follows is about a change that does not count as support." * is_small


def _unsupported_within(e: Explanation, output: int) -> list[str]:
    """A part of several sentences may be supported though one of them is not."""
    start, end = e.answer_spans[output]
    inside = [s for s in e.sentences or [] if start <= s.start and s.end <= end]
    return [f"“{e.answer[s.start : s.end]}”" for s in inside if s.support == "unsupported"]
