"""What a model relies on across many examples."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from captum_api.explanation import Explanation

if TYPE_CHECKING:
    import pandas as pd


def importance(explanations: Explanation | Iterable[Explanation]) -> "pd.DataFrame":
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

    checked = _checked(explanations)
    names = [name for e in checked for name in _names(e) * len(e.values)]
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


def _names(explanation: Explanation) -> list[str]:
    return list(explanation.feature_names or map(str, explanation.feature_ids.tolist()))


def _checked(explanations: Explanation | Iterable[Explanation]) -> list[Explanation]:
    many = list(explanations) if isinstance(explanations, Iterable) else [explanations]
    if not many:
        raise ValueError("importance got no explanation. Pass at least one.")
    for explanation in many:
        if not isinstance(explanation, Explanation):
            raise TypeError(
                f"importance got a {type(explanation).__name__}. Pass what `explain` returns, "
                "which has the features' names, and not what `attribute` returns."
            )
        if explanation.values.ndim != 2:
            raise ValueError(
                f"An explanation has values of shape {tuple(explanation.values.shape)}, for "
                "several outputs. Explain one output, with target=."
            )
    rules = sorted({explanation.rule for explanation in many})
    if len(rules) > 1:
        raise ValueError(
            f"The explanations mix the rules {' and '.join(rules)}, whose values have different "
            "scales. Call importance once for each rule."
        )
    return many
