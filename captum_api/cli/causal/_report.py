"""``captum-api causal``: what it prints and writes."""

import csv
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..._base import public_name
from ...causal import UNCHECKED, CausalGraph, StructuralCausalModel
from ...explanation import Explanation, importance, subjects
from ...visualization import (
    alerts_on,
    graph_size,
    new_figure,
    plot_bars,
    plot_graph,
    set_alerts,
    set_heading,
)
from .._folder import RECORD, Folder
from .._output import RUN_FIELDS, feature_table, finding_lines, json_findings, json_rows
from .._terminal import printable

FILES = (RECORD, "values.csv", "explanation.png", "explanation.safetensors", "model.safetensors")
TOP = 12
BARS_WIDTH = 5.5  # inches
FORMULA_STARTS = ("=", "+", "-", "@")


def print_results(scm: StructuralCausalModel, explanation: Explanation, row: int | None) -> None:
    checks = alerts_on(explanation) or ["The table does not contradict the graph."]
    print("", *map(printable, checks), UNCHECKED, "", sep="\n")
    print(printable(_headline(explanation, row)))
    if row is None:
        table, notes = _importance(explanation)[["mean", "mean_abs", "margin", "mean_share"]], []
        if explanation.evidence or explanation.backups:
            notes = ["Each row's evidence and backups are in explanation.json."]
    else:
        columns = {"value": explanation.values[0], "margin": explanation.margin[0]}
        table, notes = pd.DataFrame(columns, explanation._labels(0)), finding_lines(explanation)
        table = table.sort_values("value", key=abs, ascending=False, kind="stable")
    _print_table(table.head(TOP))
    if len(table) > TOP:
        print(f"and {len(table) - TOP} more")
    margin = "The margin is half of a 95% interval, which covers the fit and the draws."
    if explanation.refit_values is None:
        margin = "With --n-refits 0 there is no margin."
    print(margin, *map(printable, notes), "\nFit, on held-out rows:", sep="\n")
    _print_table(scm.report[["mechanism", "r2", "accuracy", "mean", "drawn_mean"]].round(3))


def write_results(
    out: Folder,
    args: Namespace,
    scm: StructuralCausalModel,
    rows: list[int],
    unused: list[str],
    explanation: Explanation,
) -> None:
    n, table = explanation.values.shape[1], feature_table(explanation)
    features = json_rows(table.drop(columns=["feature_id", "feature_value"]))
    totals = {"row": rows, "output": explanation.output, "unexplained": explanation.unexplained}
    record = {
        "graph_check": {
            "missing_arrows": list(map(asdict, explanation.missing_arrows)),
            "added_arrow": explanation.added_arrow,
            "summary": [*alerts_on(explanation), UNCHECKED],
        },
        "table": public_name(args.table),
        "edges": scm.graph.edges,
        "confounders": scm.graph.confounders,
        "outcome": args.outcome,
        "target_name": explanation.target_name,
        "identifiable": scm.graph.is_identifiable(args.outcome),
        **{name: getattr(explanation, name) for name in RUN_FIELDS},
        "n_draws": args.n_draws,
        "n_refits": args.n_refits,
        "seed": args.seed,
        "unused_columns": unused,
        "baseline_output": float(explanation.baseline_output[0]),
        "fit": json_rows(scm.report.reset_index()),
        "importance": json_rows(_importance(explanation).reset_index()),
        "rows": [
            total | json_findings(explanation, (i,)) | {"features": features[i * n : (i + 1) * n]}
            for i, total in enumerate(json_rows(pd.DataFrame(totals)))
        ],
    }
    files = {
        "values.csv": _as_csv(table.assign(row=pd.Index(rows).repeat(n))),
        "explanation.png": _picture(scm.graph, explanation, args.row),
        "explanation.safetensors": explanation,
        "model.safetensors": scm,
    }
    out.write(RECORD, record, files)
    print(f"\nWrote {', '.join(FILES)} to {printable(args.out)}")


def _as_csv(table: pd.DataFrame) -> str:
    """For a spreadsheet, to which the byte order mark says UTF-8, and an apostrophe says text."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    table = table.filter(["row", "feature", "feature_value", "value", "margin", "amended_value"])
    table = table.map(as_text)
    return "\ufeff" + table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _importance(explanation: Explanation) -> pd.DataFrame:
    """With the errors of `mean_abs`."""
    sizes = _mean_sizes(explanation).to_frame().set_index("feature")
    return importance(explanation).join(sizes.filter(["margin", "fit_error"]))


def _print_table(table: pd.DataFrame) -> None:
    table = table.dropna(axis=1, how="all").rename(index=printable).rename_axis(None)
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
    body = figure.add_subfigure(figure.add_gridspec()[0])
    left, right = body.subplots(1, 2, width_ratios=[width, BARS_WIDTH - 1.2])
    plot_graph(graph, explanation, example=None if row is None else 0, ax=left)
    plot_bars(_mean_sizes(explanation) if row is None else explanation, ax=right)
    right.set(title="", xlabel="mean absolute " * (row is None) + right.get_xlabel())
    set_heading(body, _headline(explanation, row).rstrip(":"))
    set_alerts(figure, alerts_on(explanation))
    return figure


def _mean_sizes(explanation: Explanation) -> Explanation:
    """The mean absolute values, as one example. The rows share their draws, and so their errors."""
    fields = explanation.values, explanation.std_error, explanation.refit_values
    sizes, errors, refits = (f if f is None else f.abs().mean(0, keepdim=True) for f in fields)
    parts = ["solo", "positive", "negative", "shapley", "direction", "backups", "evidence"]
    subject = subjects.Outcome(feature_values=None, is_fitted=True, refit_values=refits)
    changes: dict[str, Any] = {"values": sizes, "std_error": errors, "subject": subject}
    changes.update(dict.fromkeys(parts))
    return replace(explanation[0], **changes)
