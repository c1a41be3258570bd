"""``captum-api image --compare`` and ``--check``, on the features and baseline of its map."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..attr import AggregatedPositiveInteractions, InteractionShapleySampling
from ..comparison import METHODS, Method, compare
from ..diagnostics import Report, check
from ..explanation import Explanation
from ..vision._defaults import SHAPLEY_WALKS, default_stride
from ..vision._problem import Problem
from . import _jobs
from ._output import write_figure, write_json
from ._terminal import printable

# Where the map was exact, so that it sets no budget for the methods that sample.
WALKS_BESIDE_EXACT = 8
STAGES = 2


def write_comparison(
    problem: Problem,
    explanation: Explanation,
    out: Path,
    *,
    seed: int,
    stride: int | None = None,
    shapley_samples: int | None = None,
) -> str:
    """Write the table, the maps and the curves into ``out``, and return the table as text."""
    api, walks = _effort(problem, explanation, stride, shapley_samples)
    methods: dict[str, Any] = {name: name for name in METHODS}
    if api["stride"] > 1:
        methods["API"] = Method(AggregatedPositiveInteractions, **api)
    comparison = compare(
        problem.forward,
        **_arguments(problem, seed),
        methods=methods,
        n_samples=walks,
        estimator=explanation.estimator,
    )
    rows = json.loads(comparison.table.to_json(orient="index"))
    record = {"methods": rows, "notes": comparison.notes}
    write_json(out / "comparison.json", record)
    figures = {"maps": comparison.plot_maps(problem.image), "curves": comparison.plot_curves()}
    for name, figure in figures.items():
        write_figure(out / f"comparison_{name}.png", figure)
    written = printable(out / "comparison_maps.png")
    return (
        f"\n{comparison}\nRandom and Centre never saw the model: a useful map beats them.\n"
        f"Wrote {written}, with comparison_curves.png and comparison.json beside it."
    )


def run_checks(
    problem: Problem,
    explanation: Explanation,
    out: Path,
    *,
    seed: int,
    stride: int | None = None,
    shapley_samples: int | None = None,
) -> str:
    """Run the diagnostics on both maps, write them into ``out``, and return them as text."""
    api, walks = _effort(problem, explanation, stride, shapley_samples)
    methods = {
        "API": Method(AggregatedPositiveInteractions, **api),
        "Shapley": Method(InteractionShapleySampling, n_samples=walks),
    }
    reports = {
        name: check(method, problem.forward, **_arguments(problem, seed), stages=STAGES)
        for name, method in methods.items()
    }
    records = {name: _record(report) for name, report in reports.items()}
    write_json(out / "checks.json", {"maps": records})
    lines = [f"\nThe {name} map. {report}" for name, report in reports.items()]
    if any(report.findings["seed"].status != "pass" for report in reports.values()):
        lines.append("\nHere n_samples is --n-samples or --shapley-samples; --grid sets features.")
    return "\n".join([*lines, f"Wrote {printable(out / 'checks.json')}."])


def _effort(
    problem: Problem, explanation: Explanation, stride: int | None, shapley_samples: int | None
) -> tuple[dict[str, Any], int]:
    """The options that gave the API map, and the walks that gave the Shapley map."""
    stride = stride or default_stride(problem.n_features)
    walks = explanation.n_samples or WALKS_BESIDE_EXACT
    api = {"estimator": explanation.estimator, "n_samples": walks, "stride": stride}
    return api, walks if stride == 1 else shapley_samples or SHAPLEY_WALKS


def _arguments(problem: Problem, seed: int) -> dict[str, Any]:
    return {
        "inputs": problem.inputs,
        "baselines": problem.baselines,
        "target": problem.target,
        "feature_mask": problem.feature_mask,
        "seed": seed,
        "show_progress": sys.stderr.isatty() and _jobs.is_first_rank(),
    }


def _record(report: Report) -> dict[str, Any]:
    other_class, gradient = report.other_class, report.gradient
    return {
        "passed": report.passed,
        "verdict": report.verdict,
        "findings": {test: asdict(finding) for test, finding in report.findings.items()},
        "repeat": float(report.repeat),
        "other_class": None if other_class is None else float(other_class),
        "randomized": [
            {"share": share, "correlation": float(correlation)}
            for share, correlation in report.randomized.items()
        ],
        "gradient": None if gradient is None else float(gradient.correlation),
    }
