"""A table's features: its columns, or groups of them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._base import cell_text, plain_cells, suggestion
from .cells import Cells

Groups = Mapping[str, Iterable[Hashable]]


class TableFeatures:
    """The features in the order of their first columns. `ids` holds each column's feature."""

    def __init__(self, cells: Cells, groups: Groups | None) -> None:
        owners = _owners(cells.names, {} if groups is None else groups)
        members: dict[tuple[bool, Any], list[int]] = {}
        for position in range(len(cells.names)):
            key = position in owners, owners.get(position, position)
            members.setdefault(key, []).append(position)
        self.names = [str(key) if grouped else _title(cells.names[key]) for grouped, key in members]
        self.ids = np.empty(len(cells.names), dtype=np.int64)
        for feature, positions in enumerate(members.values()):
            self.ids[positions] = feature
        shown = [_shown(cells, positions) for positions in members.values()]
        self.values = [list(row) for row in zip(*shown, strict=True)]


def _title(name: Hashable) -> str:
    return f"column {name}" if isinstance(name, int) else str(name)


def _owners(names: list[Hashable], groups: Groups) -> dict[int, str]:
    """The group of each column that is in one, by the column's position."""
    if not isinstance(groups, Mapping):
        raise TypeError(f"groups is {groups!r}. Pass a dict from a name to a list of columns.")
    positions, owners = {name: position for position, name in enumerate(names)}, dict[int, str]()
    for group, given in groups.items():
        columns: list[Any] = list(given) if pd.api.types.is_list_like(given) else [given]
        if not columns:
            raise ValueError(f"The group {group!r} is empty. List its columns.")
        for column in columns:
            if column not in positions:
                raise ValueError(
                    f"The group {group!r} lists {column!r}, which is no column of rows. "
                    f"{suggestion(column, names)}"
                )
            if (owner := owners.setdefault(positions[column], group)) != group:
                raise ValueError(f"{column!r} is in the groups {owner!r} and {group!r}. Keep one.")
    if clashes := [name for name in groups if name in positions and positions[name] not in owners]:
        raise ValueError(f"{clashes[0]!r} names both a group and another column. Rename the group.")
    return owners


def _shown(cells: Cells, positions: list[int]) -> list[Any]:
    """A feature's value in each row. That of a one-hot group is the column that is set."""
    columns = [plain_cells(cells.column(position)[: cells.n_rows]) for position in positions]
    if len(columns) == 1:
        return columns[0]
    table = pd.DataFrame(dict(enumerate(columns)), dtype=object)
    if table.isin([0, 1]).all(axis=None) and (table.sum(axis=1) == 1).all():
        return [_title(cells.names[positions[i]]) for i in table.to_numpy(float).argmax(1)]
    return [", ".join(map(cell_text, row)) for row in zip(*columns, strict=True)]
