"""The mix of stride and walks that photographs get unless the caller chooses."""

from typing import Any

# The best map in a given time has about 20 steps a walk: see docs/speed.md.
STEPS_PER_WALK = 20
COARSE_WALKS = 8
FEW_FEATURES = 10
MAX_WALKS_WITH_TOLERANCE = 200
SHAPLEY_WALKS = 2


def default_stride(n_features: int) -> int:
    return max(1, round(n_features / STEPS_PER_WALK))


def with_defaults(options: dict[str, Any], n_features: int, rule: str) -> dict[str, Any]:
    """``options`` for ``explain``, with coarse walks where they apply."""
    defaults: dict[str, Any] = {}
    may_use_gradient = rule == "api" and options.get("estimator", "auto") in ("auto", "gradient")
    if may_use_gradient and not options.get("pairs") and n_features > FEW_FEATURES:
        defaults = {"stride": default_stride(n_features), "n_samples": COARSE_WALKS}
    if options.get("tolerance") is not None:
        defaults["n_samples"] = MAX_WALKS_WITH_TOLERANCE
    return defaults | options
