"""What the commands' JSON records and printed summaries share."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from ..explanation import (
    Explanation,
    backup_groups,
    backup_lines,
    entry_at,
    evidence_fields,
    evidence_lines,
)

DOWN = "API shows what pushes the output down"
RUN_FIELDS = ("rule", "estimator", "n_samples", "n_evaluations", "note")


def json_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dicts, with None for NaN, which JSON lacks."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def feature_table(explanation: Explanation) -> pd.DataFrame:
    """A row for each feature of one example, with the margin of its 95% interval."""
    table = explanation.to_frame().drop(columns="example")
    table["leave_one_out"] = table.get("leave_one_out")
    return table.assign(margin=explanation.margin.flatten().tolist())


def json_summary(explanation: Explanation) -> dict[str, Any]:
    """What one example's JSON says of the class and of the run."""
    kept = ("target", "target_name", "probability", *RUN_FIELDS)
    ends = {name: float(getattr(explanation, name)) for name in ("output", "baseline_output")}
    return {name: getattr(explanation, name) for name in kept} | ends | json_findings(explanation)


def json_findings(explanation: Explanation, index: tuple[int, ...] = (0,)) -> dict[str, Any]:
    """The side, the evidence and the backups of an example, or of an example's output."""
    sides, backups = explanation.direction, entry_at(explanation.backups, index)
    return {
        "direction": None if sides is None else int(sides[index]),
        "evidence": evidence_fields(explanation, index),
        "backups": backups and list(map(asdict, backups)),
        "backup_groups": backups and backup_groups(backups, 0),
    }


def side_of(explanation: Explanation, index: tuple[int, ...] = (0,)) -> int:
    """The sign of the credit to look at. Only API has another than +1."""
    sides = explanation.direction
    return int(sides[index]) if explanation.rule == "api" and sides is not None else 1


def finding_lines(explanation: Explanation, index: tuple[int, ...] = (0,)) -> list[str]:
    """What is printed below the values: a side that is not the usual, evidence and backups."""
    side = [DOWN] * (side_of(explanation, index) < 0)
    return [*side, *evidence_lines(explanation, index), *backup_lines(explanation, index)]


def run_line(explanation: Explanation) -> str:
    run, unit = explanation.run, "sample(s)" if explanation.estimator == "flips" else "walk(s)"
    walks = f"{run.n_samples} {unit}, " * bool(run.n_samples and explanation.rule != "class")
    line = f"{run.estimator} estimator, {walks}{run.n_evaluations:,} evaluations."
    return f"{line} {run.note}" if run.note else line


def certainty(explanation: Explanation) -> str:
    """The class's probability, or the output of a model that has none."""
    if explanation.probability is None:
        return f"output {float(explanation.output):.3g}"
    return f"probability {explanation.probability:.3f}"
