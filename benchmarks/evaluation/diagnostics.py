"""Whether each method's map of a photograph depends on the class and on the weights.

    python -m benchmarks.evaluation.diagnostics DATA

The setting is that of faithfulness.py on ResNet-18. Each result is saved when it ends.
"""

import argparse
from itertools import product
from pathlib import Path

import pandas as pd
from captum.attr import IntegratedGradients

from benchmarks.evaluation.faithfulness import PAPERS_API, SMALL, TRUE_API, print_means
from benchmarks.shared.photographs import list_photographs, load_photograph, load_resnet
from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling, fast_copy
from captum_api.diagnostics import Method, Report, check
from captum_api.masks import patch_mask

RESULTS = Path(__file__).parents[1] / "results" / "diagnostics"
SETTING = SMALL["resnet18"]
METHODS = {
    TRUE_API: Method(AggregatedPositiveInteractions, n_samples=SETTING.flips, estimator="flips"),
    PAPERS_API: Method(
        AggregatedPositiveInteractions, n_samples=SETTING.walks, estimator="gradient"
    ),
    "Shapley": Method(InteractionShapleySampling, n_samples=SETTING.walks),
    "IntegratedGradients": Method(IntegratedGradients, n_steps=SETTING.steps),
}


def figures(report: Report) -> dict[str, float | str]:
    row: dict = {"another seed": report.repeat.item(), "another class": report.other_class.item()}
    row |= {f"top {share:.0%} random": value.item() for share, value in report.randomized.items()}
    if report.gradient is not None:
        row["differences"] = report.gradient.correlation.item()
        row["scale"] = report.gradient.scale.item()
    return row | {test: finding.status for test, finding in report.findings.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--photographs", type=int, nargs="+", default=[0, 8, 16, 24])
    parser.add_argument("--size", type=int, default=SETTING.size)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    args = parser.parse_args()
    folder = RESULTS / f"{args.size}px"
    folder.mkdir(parents=True, exist_ok=True)
    paths, tables = list_photographs(args.data), {}
    for index, name in product(args.photographs, args.methods):
        saved = folder / f"{paths[index].stem} {name}.csv"
        if not saved.exists():
            image = load_photograph(paths[index], args.size)
            model, mask = fast_copy(load_resnet("resnet18"), image), patch_mask(image, SETTING.grid)
            report = check(METHODS[name], model, image, feature_mask=mask, stages=2, seed=index)
            pd.DataFrame([figures(report)]).to_csv(saved.with_suffix(".part"), index=False)
            saved.with_suffix(".part").replace(saved)
        tables[index, name] = pd.read_csv(saved)
    results = pd.concat(tables, names=["photograph", "method", "row"]).droplevel("row")
    print(results.round(2).to_string())
    print_means("Mean rank correlations, with standard errors", results.select_dtypes("number"))


if __name__ == "__main__":
    main()
