"""An answer's sources by their roles, and as a figure."""

from ..explanation import Explanation
from ._bars import draw_bars
from ._figures import Room, set_heading
from ._titles import Index, output_name

_MOST_SOURCES = 10


def source_sections(explanation: Explanation, output: int) -> list[tuple[str, list[int]]]:
    """The sources that passed the screen, by role and by group of copies, strongest first."""
    e, hidden = explanation, set(explanation.screened_out or [])
    values = e.values.flatten(0, -2)[output]
    order = [i for i in values.argsort(descending=True, stable=True).tolist() if i not in hidden]
    if e.roles is None or e.copies is None:
        return [("ranked", order)]
    groups, roles = e.copies[output], e.roles[output]
    single = [i for i in order if not any(i in group for group in groups)]

    def having(role: str) -> tuple[str, list[int]]:
        return role, [i for i in single if roles[i] == role]

    copies = [("copies", [i for i in order if i in group]) for group in groups]
    sections = [having("needed"), *copies, *map(having, ("backed up", "against", "unused"))]
    return [(kind, members) for kind, members in sections if members]


def draw_sources(e: Explanation, index: Index, room: Room) -> None:
    """A bar for each source of one span, with its role beside it."""
    output = index[1] if index[1:] else 0
    sections = source_sections(e, output)
    several = sum(kind == "copies" for kind, _ in sections) > 1
    roles, groups = dict[int, str](), 0
    for kind, members in sections:
        groups += kind == "copies"
        role = f"copies {groups}" if several and kind == "copies" else kind
        roles |= dict.fromkeys(members, "" if kind == "ranked" else role)
    shown, n = list(roles)[:_MOST_SOURCES], len(e.feature_ids)

    figure = room(8.5, 1.4 + 0.36 * len(shown))
    set_heading(
        figure, output_name(e, index), f" ({len(shown)} of {n:,} sources)" * (len(shown) < n)
    )
    ax = figure.subplots()
    draw_bars(ax, e, index, shown, with_parts=False)
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(range(len(shown)), [roles[i] for i in shown])
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    if ax.get_legend():
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
