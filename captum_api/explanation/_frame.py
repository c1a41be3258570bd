"""An explanation as a pandas table."""

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ._values import Values, entry_at
from .subjects import Subject

if TYPE_CHECKING:
    import pandas

_PARTS = ("std_error", "solo", "positive", "negative", "shapley", "leave_one_out")


def to_frame(found: Values, subject: Subject, names: list[str]) -> "pandas.DataFrame":
    import pandas

    shape = (len(found.values), math.prod(found.values.shape[1:-1]), len(names))
    example, output, feature = torch.unravel_index(torch.arange(math.prod(shape)), shape)
    columns = {
        "example": example,
        "output_index": output if found.values.ndim > 2 else None,
        "feature_id": found.layout.feature_ids.cpu()[feature],
        "value": found.values,
        **{name: getattr(found, name) for name in _PARTS},
        **_backup_columns(found, names),
        **subject.columns(found),
    }
    frame = pandas.DataFrame(
        {
            name: column.flatten().numpy(force=True)
            if isinstance(column, Tensor)
            else pandas.Series(column, dtype=object)
            for name, column in columns.items()
            if column is not None
        }
    )
    frame.insert(list(frame.columns).index("value"), "feature", names * (shape[0] * shape[1]))
    return frame


def _backup_columns(found: Values, names: list[str]) -> dict[str, Any]:
    """The names of the features that each one backs up, and what it is worth without them."""
    if found.backups is None:
        return {}
    covers: list[tuple[str, ...]] = []
    losses: list[float] = []
    for game in product(*map(range, found.output.shape)):
        listed = {one.feature: one for one in entry_at(found.backups, game)}
        for one in map(listed.get, range(len(names))):
            covers.append(tuple(names[i] for i in one.cover) if one else ())
            losses.append(one.loss if one else math.nan)
    return {"backs_up": covers, "backup_loss": torch.tensor(losses, dtype=torch.float64)}
