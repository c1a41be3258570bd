"""What every estimator hands back."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(kw_only=True)
class Parts:
    """Fields of an `Explanation`, with the games last: (G,), (n, G), and (n, n, G) for pairs."""

    values: Tensor
    std_error: Tensor
    output: Tensor
    baseline_output: Tensor
    solo: Tensor | None = None
    positive: Tensor | None = None
    negative: Tensor | None = None
    shapley: Tensor | None = None
    positive_pairs: Tensor | None = None
    negative_pairs: Tensor | None = None
