"""An explanation's maps one by one, and whether sampling noise drowns one."""

import math
import sys
from dataclasses import replace

from .._base import likeness
from ..explanation import Explanation
from ._titles import titled_maps

_NOTES = {"alike": "", "between": "noisy", "unlike": "too noisy to read"}


def single_maps(explanation: Explanation) -> list[Explanation]:
    """The explanation without its Shapley values, then those as an explanation of their own."""
    own = replace(explanation, shapley=None, shapley_error=None)
    if explanation.shapley is None or len(titled_maps(explanation)) == 1:
        return [own]
    # Shapley values from API's own walks have no error on record, so API's stands in.
    error = own.std_error if explanation.shapley_error is None else explanation.shapley_error
    shapley = replace(own, values=explanation.shapley, std_error=error, common_error=None)
    return [own, replace(shapley, rule="shapley", run=replace(own.run, estimator="difference"))]


def noise_note(explanation: Explanation, index: tuple[int, ...] = (0,)) -> str:
    """A few words of warning, or none.

    The share of a map's variance that is not sampling error is the correlation to expect with the
    map from another seed.
    """
    noise = float(explanation.std_error[index].cpu().double().square().mean())
    if explanation.common_error is not None:
        noise -= float(explanation.common_error[index].cpu().double().square().mean())
    spread = float(explanation.values[index].cpu().double().var(correction=0))
    if math.isnan(noise):
        return "noise unknown"
    return _NOTES[likeness(1 - noise / max(spread, sys.float_info.min))]
