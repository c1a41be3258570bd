"""The verdict on a part of an answer, over a bar for each source."""

from ..explanation import Explanation
from ._bars import draw_bars
from ._figures import Room, set_heading
from ._findings import finding, source_sections, verdict_of
from ._labels import fitted
from ._palette import BLUE, RED
from ._titles import Index, output_name

_MOST_SOURCES, _WIDTH = 10, 8.5
_COLOURS = {1: RED, -1: BLUE, 0: "0.75"}


def draw_sources(e: Explanation, index: Index, room: Room) -> None:
    """Each bar has its source's role beside it, and a colour only if the role has a side."""
    output = index[1] if index[1:] else 0
    sections = source_sections(e, output)
    several = sum(section.kind == "copies" for section in sections) > 1
    roles, groups = dict[int, tuple[str, int]](), 0
    for kind, members, side in sections:
        groups += kind == "copies"
        role = f"copies {groups}" if several and kind == "copies" else kind
        roles |= dict.fromkeys(members, (role, side))
    shown, n = list(roles)[:_MOST_SOURCES], len(e.feature_ids)

    figure = room(_WIDTH, 1.7 + 0.36 * len(shown))
    heading = f"{verdict_of(e, output).capitalize()}: {output_name(e, index)}"
    set_heading(figure, heading, f" ({len(shown)} of {n:,} sources)" * (len(shown) < n))
    ax = figure.subplots()
    ax.set_title(fitted(finding(e, output), _WIDTH / 2, 4, size="medium"), size="medium")
    draw_bars(ax, e, index, shown, with_parts=False)
    for bar, i in zip(ax.containers[0], shown, strict=True):
        bar.set_facecolor(_COLOURS[roles[i][1]])
    # One scale for all parts, or the small values of an unsupported one would fill the width.
    ax.update_datalim([(float(end), 0) for end in e.values.aminmax()], updatey=False)
    ax.autoscale_view(scaley=False)
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(range(len(shown)), [roles[i][0] for i in shown])
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    if ax.get_legend():
        ax.legend(loc="lower left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
