"""The strongest interactions of an explanation."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ._checks import check_count
from .explanation import Explanation

if TYPE_CHECKING:
    from pandas import DataFrame

# Interactions below this share of the largest value are rounding errors.
NEGLIGIBLE = 1e-6


def strongest_pairs(
    explanation: Explanation, *, example: int = 0, output: int | None = None, top: int = 5
) -> "DataFrame":
    """The most redundant pairs of features and the strongest synergies.

    Two features are redundant when either adds less once the other is present ($N_{ij} < 0$): the
    Shapley value of each is then lower than its API. They are in synergy when either adds more
    ($P_{ij} > 0$). A pair can be both, in different company.

    Args:
        explanation: Made with `pairs=True`.
        example: The row of the batch.
        output: Which output, if the explanation has several.
        top: The most pairs of each kind.

    Returns:
        A table with the columns `kind` ("redundant" or "synergy"), `first` and `second` (names, or
        else ids), `strength` ($N_{ij}$ or $P_{ij}$) and `net` ($P_{ij} + N_{ij}$).
    """
    import pandas as pd

    negative, positive = pair_matrices(explanation, example, output)
    names, net = feature_labels(explanation), negative + positive
    rows = [
        (kind, names[i], names[j], matrix[i, j].item(), net[i, j].item())
        for kind, matrix in (("redundant", negative), ("synergy", positive))
        for i, j in top_pairs(matrix.abs(), top)
    ]
    return pd.DataFrame(rows, columns=["kind", "first", "second", "strength", "net"])


def pair_matrices(
    explanation: Explanation, example: int, output: int | None
) -> tuple[Tensor, Tensor]:
    """One example's N and P, each averaged with its transpose."""
    if explanation.negative_pairs is None or explanation.positive_pairs is None:
        raise ValueError("This explanation holds no pairs. Make it with `pairs=True`.")
    index = row_index(explanation, example, output)
    pairs = torch.stack([explanation.negative_pairs[index], explanation.positive_pairs[index]])
    pairs = ((pairs + pairs.mT) / 2).cpu()
    floor = NEGLIGIBLE * explanation.values[index].abs().max().item()
    negative, positive = pairs * (pairs.abs() > floor)
    return negative, positive


def top_pairs(strength: Tensor, top: int) -> list[tuple[int, int]]:
    """The positions i < j of the largest entries above zero."""
    top = check_count("top", top)
    upper = strength.triu(1).flatten()
    best = upper.topk(min(top, int(upper.count_nonzero()))).indices.sort().values
    best = best[upper[best].argsort(descending=True, stable=True)]
    return [divmod(position, len(strength)) for position in best.tolist()]


def feature_labels(explanation: Explanation) -> list:
    return explanation.feature_names or explanation.feature_ids.tolist()


def row_index(explanation: Explanation, example: int, output: int | None) -> tuple[int, ...]:
    """The index that picks one row of n values from the explanation's tensors."""
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"Expected an Explanation, but received {type(explanation).__name__}. "
            "Call `explain` in place of `attribute`."
        )
    size, *outputs, _ = explanation.values.shape
    if not -size <= example < size:
        raise ValueError(f"example is {example}, but the explanation holds {size} example(s).")
    count = outputs[0] if outputs else 1
    if (output is None and count > 1) or not -count <= (output or 0) < count:
        raise ValueError(
            f"The explanation holds {count} output(s), and output is {output}. "
            f"Pass `output=` from 0 to {count - 1}, or explain one `target`."
        )
    return (example, output or 0) if outputs else (example,)
