"""What the commands' JSON records and printed summaries share."""

from typing import Any

import pandas as pd

from ..explanation import Explanation, evidence_fields


def json_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dicts, with None for NaN, which JSON lacks."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def feature_table(explanation: Explanation) -> pd.DataFrame:
    """A row for each feature of one example, with the margin of its 95% interval."""
    table = explanation.to_frame().drop(columns="example")
    return table.assign(margin=explanation.margin.flatten().tolist())


def json_summary(explanation: Explanation) -> dict[str, Any]:
    """What one example's JSON says of the class and of the run."""
    kept = ("target", "target_name", "probability", "estimator", "n_samples", "n_evaluations")
    ends = {name: float(getattr(explanation, name)) for name in ("output", "baseline_output")}
    evidence = {"evidence": evidence_fields(explanation)}
    return {name: getattr(explanation, name) for name in kept} | ends | evidence


def certainty(explanation: Explanation) -> str:
    """The class's probability, or the output of a model that has none."""
    if explanation.probability is None:
        return f"output {float(explanation.output):.3g}"
    return f"probability {explanation.probability:.3f}"
