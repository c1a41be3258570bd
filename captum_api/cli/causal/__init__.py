"""``captum-api causal``: its arguments."""

from pathlib import Path
from typing import Any

from .._arguments import (
    FORWARD_ESTIMATORS,
    add_backups,
    add_direction,
    add_estimator,
    add_evidence,
    add_out,
    positive_int,
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "causal",
        help="explain a column of a table by its causes, with do-Shapley",
        description="Fit a causal model to a table, and explain one column by its causes.",
    )
    parser.add_argument("table", type=Path, metavar="TABLE", help="a CSV file with a header")
    parser.add_argument(
        "--graph",
        type=Path,
        required=True,
        metavar="EDGES",
        help="a CSV file with the columns source and target, and a row for each direct cause; or "
        "a .dot, .gml, .graphml, .gexf, .json, .net, .edgelist or .adjlist file",
    )
    parser.add_argument("--outcome", required=True, metavar="NAME", help="the column to explain")
    add_out(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--row", type=int, metavar="N", help="explain this row; the first is 0")
    which.add_argument(
        "--max-rows",
        type=positive_int,
        default=200,
        metavar="K",
        help="without --row, explain this many random rows and show their mean; default: 200",
    )
    parser.add_argument("--target", metavar="CATEGORY", help="explain this category's probability")
    add_evidence(parser)
    add_backups(parser)
    parser.set_defaults(run=f"{__name__}._run")

    group = parser.add_argument_group("the causal model")
    group.add_argument(
        "--confounded",
        nargs=2,
        action="append",
        default=[],
        metavar=("A", "B"),
        help="two variables with a hidden common cause; may be repeated",
    )
    group.add_argument(
        "--allow-unidentifiable",
        action="store_true",
        help="go on although the data cannot determine some variable's effect",
    )
    group.add_argument(
        "--mechanism",
        choices=["auto", "linear", "smooth", "network", "trees", "flow"],
        default="auto",
        help="default: auto, which best predicts the mean of held-out rows",
    )
    group.add_argument(
        "--n-refits",
        type=int,
        default=10,
        metavar="K",
        help="the further fits that give the margin; 0 is quick, and gives none; default: 10",
    )

    group = parser.add_argument_group("reading the files")
    group.add_argument(
        "--categorical",
        action="append",
        default=[],
        metavar="NAME",
        help="a column of numbers that are categories; may be repeated",
    )
    group.add_argument(
        "--drop-missing",
        action="store_true",
        help="fit each variable to the rows that have it and its parents",
    )
    group.add_argument(
        "--keep-totals", action="store_true", help="keep a row that equals the sum of the others"
    )
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--encoding", default="utf-8-sig", help="of both files; default: UTF-8")

    group = parser.add_argument_group("estimation")
    group.add_argument(
        "--rule", choices=["shapley", "api"], default="shapley", help="default: shapley"
    )
    add_direction(group)
    add_estimator(group, FORWARD_ESTIMATORS)
    group.add_argument(
        "--n-draws",
        type=positive_int,
        default=1000,
        metavar="K",
        help="the draws for each coalition; default: 1000",
    )
    group.add_argument(
        "--max-evaluations",
        type=positive_int,
        default=10_000,
        metavar="K",
        help="with more irreducible coalitions than this, sample; default: 10000",
    )
    group.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
