"""Who stands in for whom: backups by group, as a picture and on a page."""

from functools import partial

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._base import FIRST
from ..explanation import Backup, Explanation, backup_groups, backup_sentence, entry_at, row_index
from ._figures import Room, set_heading, stacked
from ._image import on_pixels
from ._labels import fitted, short_names, tick_labels
from ._page import html_text
from ._palette import BLUE, RED
from ._titles import Index, output_name

_MOST_GROUPS, _MOST_ROWS = 8, 32
_GROUP_COLOURS = colormaps["Set2"]
_COVER_INCHES, _PHOTOGRAPH_INCHES = 2.6, 3


def plot_backups(
    explanation: Explanation, *, example: int = FIRST, output: int | None = None
) -> Figure:
    """The features that stand in for one another, with a band of colour for each group.

    A feature's dark bar is what the output loses when it alone is removed, as ablation would
    report. Its coloured bar is what the output loses with it once the features that it backs up
    are gone; those are named beside it. On a photograph, each group's patches have its colour.

    Args:
        explanation: Made with `backups=True`.
        example: The row of the batch. The default is the first, with a warning if there are others.
        output: Which output, if the explanation has several.
    """
    index = row_index(explanation, example, output)
    if explanation.backups is None:
        raise ValueError("This explanation holds no backups. Make it with `backups=True`.")
    return stacked([partial(draw_backups, explanation, index)])


def groups_at(explanation: Explanation, index: Index) -> list[dict[int, Backup | None]]:
    """Each group's members with their backups, if they are one. The largest losses come first."""
    found = {backup.feature: backup for backup in entry_at(explanation.backups, index) or []}
    groups = backup_groups(list(found.values()), 0)

    def weakness(feature: int) -> float:
        return -abs(found[feature].loss) if feature in found else 0

    members = sorted((sorted(g, key=weakness) for g in groups), key=lambda g: weakness(g[0]))
    return [{feature: found.get(feature) for feature in group} for group in members]


def draw_backups(e: Explanation, index: Index, room: Room) -> None:
    groups = groups_at(e, index)
    most = _MOST_ROWS // max(min(len(groups), _MOST_GROUPS), 1)
    shown = [dict(list(group.items())[:most]) for group in groups[:_MOST_GROUPS]]
    count, total = sum(map(len, shown)), sum(map(len, groups))
    height, beside = (
        1.3 + 0.3 * (count + len(shown) / 2),
        _PHOTOGRAPH_INCHES * (e.image is not None),
    )
    figure = room(8.5 + beside, max(height, beside)) if groups else room(8.5, 0.6)
    which = f", example {index[0] % len(e)}" * (len(e) > 1)
    which += f" ({count} of {total} features)" * (count < total)
    set_heading(
        figure, f"{'Backups' if groups else 'No backups found'} for {output_name(e, index)}", which
    )
    if not groups:
        return
    if beside:
        photograph, ax = figure.subplots(1, 2, width_ratios=[beside, 4])
        _draw_patches(photograph, e, groups[:_MOST_GROUPS])
    else:
        ax = figure.subplots()
    _draw_groups(ax, e, index, shown)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")


def _draw_groups(
    ax: Axes, e: Explanation, index: Index, groups: list[dict[int, Backup | None]]
) -> None:
    members = {feature: backup for group in groups for feature, backup in group.items()}
    numbers = np.repeat(range(len(groups)), list(map(len, groups)))
    y, names = np.arange(len(members)) + numbers / 2, short_names(e)
    for number in range(len(groups)):
        first, last = y[numbers == number][[0, -1]]
        ax.axhspan(first - 0.55, last + 0.55, color=_GROUP_COLOURS(number), alpha=0.4, lw=0)

    losses = np.array([backup.loss if backup else 0 for backup in members.values()])
    assert e.leave_one_out is not None
    alone = e.leave_one_out[index][list(members)].float().numpy(force=True)
    colours = np.where(losses < 0, BLUE, RED)
    ax.barh(y, losses, 0.6, color=colours, label="its worth without those that it backs up")
    ax.barh(y, alone, 0.25, color="0.15", label="its worth beside them, as ablation sees it")
    ax.plot(alone, y, "|", color="0.15", mew=2, ms=8)  # so that a worth of 0 shows too
    ax.use_sticky_edges = False
    ax.set_yticks(y, tick_labels(e, list(members), index[0]))
    ax.set_ylim(y[-1] + 0.7, -0.7)
    ax.axvline(0, color="k", lw=0.8)
    covers = ax.secondary_yaxis("right")
    sizes = {i: len(group) for group in groups_at(e, index) for i in group}
    covers.set_yticks(y, [_cover(one, sizes[i], names) for i, one in members.items()], size="small")
    for axes in ax, covers:
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "left", "right"]].set_visible(False)


def _cover(backup: Backup | None, group_size: int, names: list[str]) -> str:
    if backup is None:
        return ""
    count, text = len(backup.cover), " + ".join(names[i] for i in backup.cover)
    if count > 2:
        text = f"the other {count} together" if count == group_size - 1 else f"{count}: {text}"
    return fitted(f"backs up {text}", _COVER_INCHES, 2, size="small")


def _draw_patches(ax: Axes, e: Explanation, groups: list[dict[int, Backup | None]]) -> None:
    ax.imshow(e.image.float().mean(2).numpy(force=True), cmap="gray")
    for number, group in enumerate(groups):
        inside = on_pixels(
            e, torch.isin(torch.arange(len(e.feature_ids)), torch.tensor(list(group)))
        )
        ax.imshow(np.multiply.outer(inside.numpy() > 0, _GROUP_COLOURS(number, alpha=0.75)))
    ax.set(xticks=[], yticks=[])


def backups_html(explanation: Explanation, index: Index) -> str:
    """A box for each group, with a sentence for each of its backups."""
    if not (groups := groups_at(explanation, index)):
        return "" if explanation.backups is None else '<div class="title">No backups found</div>\n'
    names = [f"<b><bdi>{html_text(name)}</bdi></b>" for name in short_names(explanation)]
    assert explanation.leave_one_out is not None
    alone = explanation.leave_one_out[index].tolist()

    def sentence(backup: Backup) -> str:
        return f"<div>{backup_sentence(backup, alone, names)}</div>"

    boxes = (
        f'<div class="group">{"".join(map(sentence, filter(None, g.values())))}</div>\n'
        for g in groups
    )
    return f'<div class="title">Backups</div>\n{"".join(boxes)}'
