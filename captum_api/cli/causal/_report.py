"""``captum-api causal``: what it prints and writes."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ...causal import CausalGraph, StructuralCausalModel
from ...explanation import Explanation, evidence_fields, evidence_lines, importance, subjects
from ...visualization import graph_size, literal, new_figure, plot_bars, plot_graph
from .._folder import RECORD, Folder
from .._inputs import public_name
from .._output import feature_table, json_rows
from .._terminal import printable

FILES = (RECORD, "explanation.png", "explanation.safetensors", "model.safetensors")
TOP = 12
BARS_WIDTH = 5.5  # inches


def print_fit(scm: StructuralCausalModel) -> None:
    print("\nFit, on held-out rows:")
    report = scm.report[["mechanism", "r2", "accuracy", "log_likelihood"]]
    _print_table(report.dropna(axis=1, how="all").round(3))


def print_values(explanation: Explanation, row: int | None) -> None:
    print(f"\n{printable(_headline(explanation, row))}")
    if row is None:
        table, notes = _importance(explanation).drop(columns="count"), []
    else:
        columns = {"value": explanation.values, "± sampling": explanation.margin}
        if explanation.fit_error is not None:
            columns["fit_error"] = explanation.fit_error
        table = pd.DataFrame({k: c[0].numpy() for k, c in columns.items()}, explanation._labels(0))
        notes = ["± sampling is a 95% interval for the random draws only."]
        table = table.sort_values("value", key=abs, ascending=False, kind="stable")
    _print_table(table.head(TOP))
    if len(table) > TOP:
        print(f"and {len(table) - TOP} more")
    if (refits := explanation.refit_values) is None:
        notes.append("The fit has an error of its own, which --n-refits 10 shows.")
    else:
        what = "mean_abs" if row is None else "the value"
        notes.append(
            f"fit_error is the standard deviation of {what} over {refits.shape[1]} refits."
        )
    if row is not None:
        notes += map(printable, evidence_lines(explanation))
    elif explanation.evidence:
        notes.append("Each row's evidence is in explanation.json.")
    print("\n".join(notes))


def write_results(
    out: Folder,
    args: Namespace,
    scm: StructuralCausalModel,
    rows: list[int],
    unused: list[str],
    explanation: Explanation,
) -> None:
    n = explanation.values.shape[1]
    features = json_rows(feature_table(explanation).drop(columns=["feature_id", "feature_value"]))
    run = ("rule", "estimator", "n_samples", "n_evaluations")
    totals = {"row": rows, "output": explanation.output, "unexplained": explanation.unexplained}
    record = {
        "table": public_name(args.table),
        "edges": scm.graph.edges,
        "confounders": scm.graph.confounders,
        "outcome": args.outcome,
        "target_name": explanation.target_name,
        "identifiable": scm.graph.is_identifiable(args.outcome),
        **{name: getattr(explanation, name) for name in run},
        "n_draws": args.n_draws,
        "n_refits": args.n_refits,
        "seed": args.seed,
        "unused_columns": unused,
        "baseline_output": float(explanation.baseline_output[0]),
        "fit": json_rows(scm.report.reset_index()),
        "importance": json_rows(_importance(explanation).reset_index()),
        "rows": [
            {
                **total,
                "evidence": evidence_fields(explanation, (i,)),
                "features": features[i * n : (i + 1) * n],
            }
            for i, total in enumerate(json_rows(pd.DataFrame(totals)))
        ],
    }
    files = {
        "explanation.png": _picture(scm.graph, explanation, args.row),
        "explanation.safetensors": explanation,
        "model.safetensors": scm,
    }
    out.write(RECORD, record, files)
    print(f"\nWrote explanation.png, .json, .safetensors and the model to {printable(args.out)}")


def _importance(explanation: Explanation) -> pd.DataFrame:
    table = importance(explanation)
    if explanation.refit_values is not None:
        spread = explanation.refit_values.abs().mean(0).std(0).numpy()
        table["fit_error"] = pd.Series(spread, explanation.feature_names)
    return table


def _print_table(table: pd.DataFrame) -> None:
    table = table.rename(index=printable).rename_axis(None)
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))


def _headline(explanation: Explanation, row: int | None) -> str:
    name, start = explanation.target_name, float(explanation.baseline_output[0])
    if row is None:
        return f"{name} is {start:.4g} on average. Importance over {len(explanation.values)} rows:"
    text = f"Row {row}: {name} is expected to be {float(explanation.output):.4g}, against "
    text += f"{start:.4g} on average"
    if explanation.unexplained is not None and explanation.unexplained.isfinite().all():
        text += f"; unexplained {float(explanation.unexplained):+.4g}"
    return text


def _picture(graph: CausalGraph, explanation: Explanation, row: int | None) -> Figure:
    width, height = graph_size(graph)
    figure = new_figure(width + BARS_WIDTH + (explanation.rule == "api"), max(height, 3.5) + 0.4)
    left, right = figure.subplots(1, 2, width_ratios=[width, BARS_WIDTH - 1.2])
    plot_graph(graph, explanation, example=None if row is None else 0, ax=left)
    if row is None:
        plot_bars(_mean_sizes(explanation), ax=right)
        right.set_xlabel(f"mean absolute {right.get_xlabel()}")
    else:
        plot_bars(explanation, ax=right)
    figure.suptitle(literal(_headline(explanation, row).rstrip(":"), 110), fontsize="medium")
    return figure


def _mean_sizes(explanation: Explanation) -> Explanation:
    """The mean absolute values, as one example."""
    sizes = explanation.values.abs().mean(0, keepdim=True)
    refits = explanation.refit_values
    refits = None if refits is None else refits.abs().mean(0, keepdim=True)
    parts: dict[str, Any] = dict.fromkeys(["solo", "positive", "negative", "shapley"])
    subject = subjects.Outcome(feature_values=None, refit_values=refits)
    return replace(explanation[0], values=sizes, std_error=0 * sizes, subject=subject, **parts)
