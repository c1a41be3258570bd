"""``captum-api causal``: read and check everything, then fit and explain."""

from argparse import Namespace
from typing import Any

import pandas as pd

from ..._base import check_count, listed
from ...causal import CausalGraph, DoShapley, StructuralCausalModel, count_walks
from .._folder import Folder
from .._terminal import printable
from ._cells import read_table
from ._edges import read_edges
from ._report import FILES, print_results, write_results
from ._tables import find_name


def run(args: Namespace) -> int:
    check_count("--n-draws", args.n_draws, least=2)
    if args.n_refits:
        check_count("--n-refits", args.n_refits, least=2)
    edges = read_edges(args.graph, args.encoding)
    names = list(dict.fromkeys(name for edge in edges for name in edge))

    def variables(flag: str, given: list[str]) -> Any:
        return [find_name(name, names, f"{flag}: the graph {args.graph}") for name in given]

    graph = CausalGraph(edges, [variables("--confounded", pair) for pair in args.confounded])
    args.outcome = outcome = variables("--outcome", [args.outcome])[0]
    categorical = variables("--categorical", args.categorical)
    reading = args.encoding, args.decimal, categorical, args.keep_totals
    table, unused = read_table(args.table, graph.variables, *reading)
    _check_missing(table, args)
    table = table.reset_index(drop=True)
    _announce(graph, outcome, args)
    if unused:
        print(printable(f"Not in the graph, so not used: {listed(unused, 30)}"))
    if gaps := int(table.isna().any(axis=1).sum()):
        print(f"{gaps} of {len(table)} rows have missing values, and are used where they can be")
    rows = _rows_to_explain(table, list(graph.ancestors(outcome)), args)
    # Text that the reader kept as text is a category, whatever it looks like.
    categorical = list(table.select_dtypes(exclude="number").columns)
    target = _target(table[outcome].dropna(), outcome in categorical, args.target)
    out = Folder(args.out, FILES, [args.table, args.graph])

    scm = StructuralCausalModel(graph)
    fitting = {key: getattr(args, key) for key in ("mechanism", "drop_missing", "n_refits", "seed")}
    scm.fit(table, categorical=categorical, **fitting)
    method = DoShapley(scm, outcome, target=target, allow_unidentifiable=args.allow_unidentifiable)
    options = _options(args, "direction", "seed")
    explanation = method.explain(rows, **options, show_progress=True)
    print_results(scm, explanation, args.row)
    write_results(out, args, scm, rows.index.tolist(), unused, explanation)
    return 0


def _options(args: Namespace, *more: str) -> dict[str, Any]:
    names = ("rule", "estimator", "n_draws", "max_evaluations", "evidence", "backups", *more)
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _announce(graph: CausalGraph, outcome: str, args: Namespace) -> None:
    """Print the cost and the verdict, and refuse what fitting would not mend."""
    if not graph.parents(outcome):
        raise ValueError(
            f"No edge of {args.graph} has the target {outcome!r}, so nothing can explain it. An "
            "edge runs from its source, the cause, to its target, the effect."
        )
    budget, n = args.max_evaluations, len(graph.variables) - 1
    count = graph.count_classes(outcome, limit=budget)
    walks = count_walks(graph, outcome, **_options(args))
    how = f"{walks} walks" if walks else "exact"
    irreducible = f"{count:,}" if count <= budget else f"over {budget:,}"
    print(f"Coalitions: {irreducible} irreducible, of 2^{n} ({how})")

    unidentifiable = ", ".join(map(repr, graph.unidentifiable(outcome)))
    verdict = f"no, not the effect of {unidentifiable}" if unidentifiable else "yes"
    print(printable(f"Identifiable: {verdict}"), flush=True)
    if unidentifiable and not args.allow_unidentifiable:
        raise ValueError(
            f"The effect of {unidentifiable} on {outcome!r} is not identifiable: data cannot tell "
            "it from that of a hidden confounder. Measure the confounder or a mediator, or pass "
            "--allow-unidentifiable for a result without a guarantee."
        )


def _check_missing(table: pd.DataFrame, args: Namespace) -> None:
    incomplete = table.isna().any(axis=1)
    remedy = "remove those variables from the graph"
    if not (has_empty_column := table.isna().all().any()):
        remedy = "pass --drop-missing to fit without those cells; the first is on line "
        remedy += f"{incomplete.idxmax()} of {args.table}"
    if has_empty_column or (incomplete.any() and not args.drop_missing):
        counts = ", ".join(f"{n} in {name!r}" for name, n in table.isna().sum().items() if n)
        raise ValueError(
            f"{incomplete.sum()} of {len(table)} rows have missing values ({counts}). Fill them "
            f"in, or {remedy}."
        )


def _rows_to_explain(table: pd.DataFrame, causes: list[str], args: Namespace) -> pd.DataFrame:
    if args.row is None:
        if (complete := table.dropna(subset=causes)).empty:
            raise ValueError(f"No row has a value for each of {listed(causes)}. Fill some in.")
        count = min(args.max_rows, len(complete))
        return complete.sample(count, random_state=args.seed % 2**32).sort_index()
    if not 0 <= args.row < len(table):
        raise ValueError(f"--row {args.row} is not in {args.table}. Pass 0 to {len(table) - 1}.")
    row = table.loc[[args.row]]
    if missing := [name for name in causes if row[name].isna().any()]:
        raise ValueError(f"--row {args.row} has no value for {missing}. Choose another row.")
    return row


def _target(values: pd.Series, is_text: bool, target: str | None) -> Any:
    """The category that --target names, checked before the long fit by one of the outcome alone."""
    name = values.name
    alone, texts = StructuralCausalModel(CausalGraph([], variables=[name])), [name] * is_text
    alone.fit(values.to_frame(), categorical=texts, n_refits=0, seed=0, show_progress=False)
    categories = alone.categories.get(name, ())
    if target is None:
        if len(categories) > 2:
            raise ValueError(
                f"{name!r} has the categories {list(categories)}. Pass --target with the one whose "
                "probability to explain."
            )
        return None
    if not categories:
        raise ValueError(f"{name!r} is a number. Drop --target, or pass --categorical {name}.")
    if not is_text and (number := pd.to_numeric(target, errors="coerce")) in categories:
        return number
    by_text = {category if is_text else f"{category:.15g}": category for category in categories}
    return by_text[find_name(target, by_text, f"--target: the column {name!r}")]
