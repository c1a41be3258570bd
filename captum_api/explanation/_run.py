"""What ran to make an explanation."""

import math
from dataclasses import dataclass

from ._file import saved


@saved
@dataclass(frozen=True, kw_only=True)
class Run:
    """How the values were estimated.

    Attributes:
        estimator: The estimator that gave them.
        n_samples: Its walks, or its samples under `flips`; 0 under `exact`.
        n_evaluations: The coalitions evaluated for each example, without the first checks.
        freedom: The degrees of freedom of `std_error`; 0 if it rests on too little.
        screened_out: After a screen, the positions of the features that took no part of their
            own in the walks. Their API value is their `solo`, and their other parts are 0.
        screen_loss: The largest change that those were seen to cause, one or all together, as a
            share of the output's.
        note: What else a reader must know of it, such as why a fit gave way to walks.
    """

    estimator: str
    n_samples: int
    n_evaluations: int
    freedom: float = math.inf
    screened_out: list[int] | None = None
    screen_loss: float | None = None
    note: str | None = None


def students_t(freedom: float) -> float:
    """The standard errors in half of a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(min(freedom, 1e9), 0.975)) if freedom > 0 else math.nan
