"""Rounds of walks, their running means, and the rule that stops them."""

import math
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from ._meter import Meter
from ._parts import Parts
from ._plan import Plan
from ._settings import Settings
from ._surrogate import Surrogate
from ._walks import Walker

# A Latin design cut short is no longer one, so the stopping rule looks only between rounds. The
# error of a single round is too uncertain to stop on.
_STOPPING_ROUND, _LEAST_WALKS = 8, 16


def sample_walks(
    meter: Meter, plan: Plan, settings: Settings, generator: torch.Generator, n_examples: int
) -> tuple[Parts, int]:
    """The means over the walks, and how many there were."""
    is_surrogate = plan.estimator == "surrogate"
    walker = (
        Surrogate(meter, generator) if is_surrogate else Walker(meter, plan, settings, generator)
    )
    largest = walker.largest_round if settings.tolerance is None else _STOPPING_ROUND
    walks, variance, share = 0, meter.zeros(meter.n), math.nan
    for size in _round_sizes(settings.n_samples, largest):
        variance += walker.run_round(size)
        walks += size
        if settings.tolerance is not None:
            share = _error_share(variance.sqrt(), walker.sums["values"], n_examples)
            if share <= settings.tolerance and walks >= _LEAST_WALKS:
                break
            meter.expect(plan.evaluations(_expected_walks(walks, share, settings)))
    if settings.tolerance is not None and not share <= settings.tolerance:
        warnings.warn(
            f"tolerance={settings.tolerance} was not reached within n_samples={walks} walks: the "
            f"largest standard error is {share:.2g} of the largest value. Raise n_samples or "
            "tolerance.",
            stacklevel=2,
        )
    means = {name: total / walks for name, total in walker.sums.items()}
    return Parts(std_error=variance.sqrt() / walks, **means), walks


def _round_sizes(left: int, size: int) -> Iterator[int]:
    """Rounds of one size; the last takes in a remainder too small to show its own error."""
    while left >= size + 4:
        yield size
        left -= size
    yield left


def _error_share(errors: Tensor, values: Tensor, n_examples: int) -> float:
    """The largest error over the largest absolute value, in the example where that is worst."""
    error, value = (t.abs().amax(0).view(n_examples, -1).amax(1) for t in (errors, values))
    return float(torch.where(error == 0, 0, error / value).amax())


def _expected_walks(walks: int, share: float, settings: Settings) -> int:
    """The error falls with the square root of the walks."""
    assert settings.tolerance is not None
    factor = share / settings.tolerance
    if not walks * factor * factor < settings.n_samples:
        return settings.n_samples
    rounds = math.ceil(max(walks * factor * factor, _LEAST_WALKS) / _STOPPING_ROUND)
    return min(rounds * _STOPPING_ROUND, settings.n_samples)
