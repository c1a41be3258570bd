"""The mix of stride and walks that photographs get unless the caller chooses."""

from typing import Any

STEPS_PER_WALK = 10
COARSE_WALKS = 24
MAX_WALKS_WITH_TOLERANCE = 200
SHAPLEY_WALKS = 2


def with_defaults(options: dict[str, Any], n_features: int, rule: str) -> dict[str, Any]:
    """``options`` for ``explain``, with coarse walks where they apply."""
    defaults: dict[str, Any] = {}
    may_use_gradient = rule == "api" and options.get("estimator", "auto") in ("auto", "gradient")
    if may_use_gradient and not options.get("pairs") and n_features > STEPS_PER_WALK:
        defaults = {"stride": round(n_features / STEPS_PER_WALK), "n_samples": COARSE_WALKS}
    if options.get("tolerance") is not None:
        defaults["n_samples"] = MAX_WALKS_WITH_TOLERANCE
    return defaults | options
