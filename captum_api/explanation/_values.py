"""The part of an explanation that every task has."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from ._layout import Layout
from ._run import Run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Values:
    """`Explanation` describes the fields. A subject reads them through this class."""

    # These hold a tensor or a list with an entry for each example, or else None.
    by_example: ClassVar[tuple[str, ...]] = (
        *("values", "std_error", "common_error", "solo", "positive", "negative", "shapley"),
        *("shapley_error", "positive_pairs", "negative_pairs", "output", "baseline_output"),
        *("unexplained", "direction", "evidence", "leave_one_out", "backups"),
    )

    values: Tensor
    std_error: Tensor
    common_error: Tensor | None = None
    solo: Tensor | None = None
    positive: Tensor | None = None
    negative: Tensor | None = None
    shapley: Tensor | None = None
    shapley_error: Tensor | None = None
    positive_pairs: Tensor | None = None
    negative_pairs: Tensor | None = None
    output: Tensor
    baseline_output: Tensor
    unexplained: Tensor | None = None
    direction: Tensor | None = None
    evidence: list[Any] | None = None
    leave_one_out: Tensor | None = None
    backups: list[Any] | None = None
    rule: str
    target: Any = None
    target_name: str | None = None
    feature_names: list[str] | None = None
    layout: Layout
    run: Run


def entry_at(nested: Any, index: tuple[Any, ...]) -> Any:
    """What lists nested like `output` hold for an example, or for an example's output."""
    for position in index:
        nested = nested and nested[int(position)]
    return nested
