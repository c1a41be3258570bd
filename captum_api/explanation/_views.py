"""Views of explanations: what a model relies on, and the strongest interactions."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from .._base import FIRST, check_count, check_example
from ._backups import backup_sentences
from ._evidence import Evidence
from ._record import Explanation
from ._values import entry_at

if TYPE_CHECKING:
    from pandas import DataFrame

# Interactions below this share of the largest value are rounding errors.
NEGLIGIBLE = 1e-6


def importance(explanations: Explanation | Iterable[Explanation]) -> "DataFrame":
    r"""Summarise many examples in one table by feature name, the most relied on first.

    With :math:`\phi_i` the value of feature :math:`i` in one example, the columns are:

    - ``count``: how often the name occurs; a word that is twice in a text counts twice.
    - ``mean``: the mean of :math:`\phi_i` over those occurrences.
    - ``mean_abs``: the mean of :math:`|\phi_i|`, by which the rows are sorted.
    - ``mean_share``: the mean of :math:`|\phi_i| / \sum_j |\phi_j|`, so that every example
      weighs the same. The share is 0 in an example whose values are all 0.

    Args:
        explanations: One explanation of a batch, or several explanations, all under one rule.
            Names are compared exactly. Features with no name go by their id.

    Returns:
        A pandas table indexed by ``feature``.

    >>> from captum_api import InteractionShapleySampling
    >>> method = InteractionShapleySampling(lambda x: x[:, 0] - 3 * x[:, 1])
    >>> table = importance(method.explain(torch.ones(4, 2), feature_names=["age", "debt"]))
    >>> table["mean"].round(3).to_dict()
    {'debt': -3.0, 'age': 1.0}
    """
    import pandas as pd

    is_many = isinstance(explanations, Iterable) and not isinstance(explanations, Explanation)
    checked: list[Any] = list(explanations) if is_many else [explanations]
    if not checked:
        raise ValueError("importance got no explanation. Pass at least one.")
    for explanation in checked:
        check_explanation(explanation)
        if explanation.values.ndim != 2:
            raise ValueError(
                f"An explanation has values of shape {tuple(explanation.values.shape)}, for "
                "several outputs. Explain one output, with target=."
            )
    rules = sorted({explanation.rule for explanation in checked})
    if len(rules) > 1:
        raise ValueError(
            f"The explanations mix the rules {' and '.join(rules)}, whose values have different "
            "scales. Call importance once for each rule."
        )
    names = [name for e in checked for name in e._labels() * len(e.values)]
    values = [e.values.detach().cpu().double() for e in checked]
    shares = [torch.nn.functional.normalize(v.abs(), p=1, eps=1e-300) for v in values]
    occurrences = pd.DataFrame(
        {
            "feature": names,
            "value": torch.cat([v.flatten() for v in values]).numpy(),
            "share": torch.cat([share.flatten() for share in shares]).numpy(),
        }
    )
    table = (
        occurrences.assign(magnitude=occurrences["value"].abs())
        .groupby("feature", sort=False)
        .agg(
            count=("value", "size"),
            mean=("value", "mean"),
            mean_abs=("magnitude", "mean"),
            mean_share=("share", "mean"),
        )
    )
    return table.sort_values("mean_abs", ascending=False, kind="stable")


def strongest_pairs(
    explanation: Explanation,
    *,
    example: int | Literal["mean"] = FIRST,
    output: int | None = None,
    top: int = 5,
) -> "DataFrame":
    """The most redundant pairs of features and the strongest synergies.

    Two features are redundant when either adds less once the other is present ($N_{ij} < 0$): the
    Shapley value of each is then lower than its API. They are in synergy when either adds more
    ($P_{ij} > 0$). A pair can be both, in different company.

    Args:
        explanation: Made with `pairs=True`.
        example: The row of the batch, or `"mean"` for the mean over all rows. The default is the
            first, with a warning if there are others.
        output: Which output, if the explanation has several.
        top: The most pairs of each kind.

    Returns:
        A table with the columns `kind` ("redundant" or "synergy"), `first` and `second` (names, or
        else ids), `strength` ($N_{ij}$ or $P_{ij}$) and `net` ($P_{ij} + N_{ij}$).
    """
    import pandas as pd

    negative, positive = pair_matrices(explanation, example, output)
    names, net = explanation.feature_names or explanation.feature_ids.tolist(), negative + positive
    rows = [
        (kind, names[i], names[j], matrix[i, j].item(), net[i, j].item())
        for kind, matrix in (("redundant", negative), ("synergy", positive))
        for i, j in top_pairs(matrix.abs(), top)
    ]
    return pd.DataFrame(rows, columns=["kind", "first", "second", "strength", "net"])


def pair_matrices(
    explanation: Explanation, example: int | Literal["mean"], output: int | None
) -> tuple[Tensor, Tensor]:
    """N and P of one example, or their mean over all, each averaged with its transpose."""
    if explanation.negative_pairs is None or explanation.positive_pairs is None:
        raise ValueError("This explanation holds no pairs. Make it with `pairs=True`.")
    first, *rest = row_index(explanation, 0 if example == "mean" else example, output)
    index = (slice(None) if example == "mean" else [first], *rest)
    both = explanation.negative_pairs, explanation.positive_pairs
    pairs = torch.stack([matrices[index].mean(0) for matrices in both])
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


def check_explanation(explanation: object) -> None:
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"Expected an Explanation, but received {type(explanation).__name__}. Pass what "
            "`explain` or a task function returns, as one result, and not what `attribute` does."
        )


def row_index(explanation: Explanation, example: int, output: int | None) -> tuple[int, ...]:
    """The index that picks one row of n values from the explanation's tensors."""
    check_explanation(explanation)
    size, *outputs, _ = explanation.values.shape
    check_example(example, size)
    count = outputs[0] if outputs else 1
    if (output is None and count > 1) or not -count <= (output or 0) < count:
        raise ValueError(
            f"The explanation holds {count} output(s), and output is {output}. "
            f"Pass `output=` from 0 to {count - 1}, or explain one `target`."
        )
    return (example, output or 0) if outputs else (example,)


def evidence_at(explanation: Explanation, index: tuple[Any, ...] = (0,)) -> Evidence | None:
    """The record of an example, or of an example's output."""
    return entry_at(explanation.evidence, index)


def evidence_fields(explanation: Explanation, index: tuple[Any, ...] = (0,)) -> dict | None:
    evidence = evidence_at(explanation, index)
    return None if evidence is None else evidence.fields(explanation._labels())


def evidence_lines(explanation: Explanation, index: tuple[Any, ...] = (0,)) -> list[str]:
    evidence = evidence_at(explanation, index)
    return [] if evidence is None else evidence.lines(explanation._printable_labels(int(index[0])))


def backup_lines(explanation: Explanation, index: tuple[Any, ...] = (0,)) -> list[str]:
    if explanation.backups is None or explanation.leave_one_out is None:
        return []
    alone, names = explanation.leave_one_out[index], explanation._printable_labels(int(index[0]))
    return backup_sentences(entry_at(explanation.backups, index), alone.tolist(), names)
