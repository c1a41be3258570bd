"""``captum-api image --compare`` and ``--check``, on the features and baseline of its map."""

import json
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

from ...attr import AggregatedPositiveInteractions, InteractionShapleySampling
from ...comparison import METHODS, Method, compare
from ...diagnostics import Report, check
from ...estimators import SLOPE_ESTIMATORS, Preferences
from ...vision import ClassMap, PreparedImage
from .._folder import Folder
from .._ranks import shows_progress
from .._terminal import printable
from ._maps import TITLES, Maps, class_effort

SHAPLEY_WALKS, STAGES = 2, 2
# Where no sampled map sets a budget for the methods that sample.
USUAL_WALKS, USUAL_FLIPS = 8, 3
COMPARE_FILES = ("comparison.json", "comparison_maps.png", "comparison_curves.png")
CHECK_FILES = ("checks.json",)


class PictureAPI(AggregatedPositiveInteractions):
    """Under "auto" its patches pool their samples, as those of `explain_image` do."""

    def _prepare(self, *arguments: Any, **options: Any) -> Any:
        game, settings = super()._prepare(*arguments, **options)
        return game, replace(settings, preferences=Preferences(pools=True))


class Studies:
    """Each study writes its files into `out`, and returns its report as text."""

    def __init__(self, prepared: PreparedImage, maps: Maps, args: Namespace) -> None:
        self.prepared, self.maps, self.args = prepared, maps, args
        self.arguments = {"seed": args.seed, "show_progress": shows_progress()} | prepared.arguments
        main, is_large = maps.main, prepared.stride > 1
        is_flips = main.estimator == "flips"
        may_pool = is_flips and not (args.estimator or args.tolerance)
        estimator = main.estimator if main.rule == "api" and not may_pool else "auto"
        usual = USUAL_FLIPS if is_large else USUAL_WALKS
        walks = main.n_samples if main.rule == "api" and main.n_samples else usual
        stride = (args.stride or prepared.stride) if estimator in SLOPE_ESTIMATORS else 1
        # Otherwise one run of API gives `compare` the Shapley values too.
        self.is_api_apart = is_large or is_flips or stride > 1
        self.walks = (args.shapley_samples or SHAPLEY_WALKS) if self.is_api_apart else walks
        self.choices = {"estimator": estimator, "direction": args.direction or "auto"}
        api: dict[str, Any] = {"n_samples": walks, "stride": stride, **self.choices}
        if is_flips and "shapley" in maps.names:
            api["shapley_samples"] = args.shapley_samples or 0
        shapley: dict[str, Any] = {"n_samples": self.walks}
        if main.rule == "shapley":
            shapley = {"n_samples": main.n_samples or USUAL_WALKS, "estimator": main.estimator}
        self.methods = {
            "class": Method(ClassMap, **class_effort(args)),
            "api": Method(PictureAPI, **api),
            "shapley": Method(InteractionShapleySampling, **shapley),
        }

    def compare(self, out: Folder) -> str:
        methods: dict[str, Any] = {}
        if self.maps.by_class:
            methods[TITLES["class"]] = self.methods["class"]
        methods |= {name: name for name in METHODS}
        if self.is_api_apart:
            methods["API"] = self.methods["api"]
        if self.maps.main.rule == "shapley":
            methods["Shapley"] = self.methods["shapley"]
        effort: dict[str, Any] = {"n_samples": self.walks, **self.choices}
        if not self.maps.are_logits(self.args):
            effort["logits"] = False
        comparison = compare(self.prepared.forward, methods=methods, **self.arguments | effort)
        rows = json.loads(comparison.table.to_json(orient="index"))
        pictures = {
            "comparison_maps.png": comparison.plot_maps(self.prepared.image),
            "comparison_curves.png": comparison.plot_curves(),
        }
        out.write("comparison.json", {"methods": rows, "notes": comparison.notes}, pictures)
        written = printable(out.path / "comparison_maps.png")
        return (
            f"\n{comparison}\nRandom and Centre never saw the model: a useful map beats them.\n"
            f"Wrote {written}, with comparison_curves.png and comparison.json beside it."
        )

    def check(self, out: Folder) -> str:
        arguments: dict[str, Any] = {"model": self.prepared.forward, "stages": STAGES}
        arguments |= self.arguments
        reports = {TITLES[name]: check(self.methods[name], **arguments) for name in self.maps.names}
        records = {name: _record(report) for name, report in reports.items()}
        out.write("checks.json", {"maps": records})
        lines = [f"\n{name}. {report}" for name, report in reports.items()]
        if any(report.findings["seed"].status != "pass" for report in reports.values()):
            lines += ["\nHere n_samples is --n-samples or --shapley-samples; --grid sets features."]
        return "\n".join([*lines, f"Wrote {printable(out.path / 'checks.json')}."])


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
