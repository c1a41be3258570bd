"""One loaded classifier, and the files that it writes for each photograph."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..acceleration import fast_copy
from ..explanation import Explanation
from ..vision._classes import find_class, name_classes
from ..vision._defaults import SHAPLEY_WALKS, default_stride
from ..vision._explain import explain_problem
from ..vision._preprocessing import preprocess_image
from ..vision._problem import Problem, Scores, prepare
from ..visualization import plot_image
from . import _jobs
from ._arguments import pick_device
from ._image_labels import read_labels
from ._image_models import imagenet_names, load_classifier
from ._image_studies import run_checks, write_comparison
from ._output import json_rows, write_figure, write_json
from ._terminal import printable

IMAGENET_CLASSES = 1000


class Explainer:
    """Loads the model and checks the arguments against it, before any photograph is explained."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        device = pick_device(args.device)
        labels = None if args.labels is None else read_labels(args.labels)
        model, self.preprocess, own_names = load_classifier(args.model, args.weights, args.size)
        noise = np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)
        example = preprocess_image(noise, self.preprocess, model).inputs.to(device)
        self.model = fast_copy(model.to(device), example)
        self.class_names = self._name_classes(labels, own_names, example)
        target, against = self._find("target"), self._find("against")
        if against is not None and against == target:
            raise ValueError(f"--target and --against are both {self.class_names[against]!r}.")
        self.target, self.against = target, against
        self.precision = args.precision
        if self.precision == "auto":
            self.precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
        self.gradient_model = None
        if self.precision == "bfloat16":
            self.gradient_model = fast_copy(self.model, example, dtype=torch.bfloat16)

    def explain(
        self,
        source: str,
        photograph: Image.Image,
        out: Path,
        show: Callable[[str], object] = lambda text: None,
    ) -> str:
        """Write the results into ``out``, ``show`` each report when it is ready, return a line."""
        args = self.args
        problem = prepare(
            self.model,
            photograph,
            self.preprocess,
            class_names=self.class_names,
            target=self.target,
            against=self.against,
            grid=args.grid,
            superpixels=args.superpixels,
            baselines=args.baseline,
        )
        explanation = self._estimate(problem)
        explanation.save(out / "explanation.safetensors")
        write_json(out / "explanation.json", self._record(source, problem, explanation))
        write_figure(out / "explanation.png", plot_image(explanation))
        show(_summary(source, problem, explanation, out))
        if not args.shapley_samples and (args.stride or default_stride(problem.n_features)) > 1:
            show(f"The Shapley map is rough, from {SHAPLEY_WALKS} walks; raise --shapley-samples.")
        if not args.check:
            show("An API map can mark the object whatever the class; --check tests for that.")
        effort = {"seed": args.seed, "stride": args.stride, "shapley_samples": args.shapley_samples}
        for wanted, study in ((args.compare, write_comparison), (args.check, run_checks)):
            if wanted:
                show(study(problem, explanation, out, **effort))
        return _headline(problem)

    def _name_classes(
        self, labels: list[str] | None, own_names: list[str] | None, example: Tensor
    ) -> list[str]:
        n_classes = Scores(self.model)(example).shape[1]
        if labels is not None and len(labels) != n_classes:
            raise ValueError(
                f"--labels {self.args.labels} has {len(labels)} name(s) {labels[:3]}, but the "
                f"model has {n_classes} classes. Write one name a line, and nothing else."
            )
        names = labels or own_names
        if names is None and n_classes == IMAGENET_CLASSES:
            names = imagenet_names()
        return name_classes(self.model, names, n_classes)

    def _find(self, role: str) -> int | None:
        wanted = getattr(self.args, role)
        return None if wanted is None else find_class(wanted, self.class_names, f"--{role}")

    def _estimate(self, problem: Problem) -> Explanation:
        args = self.args
        given = {"n_samples": args.n_samples, "stride": args.stride, "tolerance": args.tolerance}
        return explain_problem(
            problem,
            shapley_samples=args.shapley_samples or SHAPLEY_WALKS,
            gradient_model=self.gradient_model,
            seed=args.seed,
            show_progress=sys.stderr.isatty() and _jobs.is_first_rank(),
            **{name: value for name, value in given.items() if value is not None},
        )

    def _record(self, source: str, problem: Problem, explanation: Explanation) -> dict[str, Any]:
        table = explanation.to_frame().drop(columns="example")
        return {
            "photograph": source,
            "model": self.args.model,
            "target": problem.target,
            "against": problem.against,
            "target_name": problem.target_name,
            "probability": problem.probability,
            "output": float(explanation.output),
            "baseline": self.args.baseline,
            "baseline_output": float(explanation.baseline_output),
            "estimator": explanation.estimator,
            "n_samples": explanation.n_samples,
            "n_evaluations": explanation.n_evaluations,
            "seed": self.args.seed,
            "features": json_rows(table),
        }


def has_fast_bfloat16(device: torch.device) -> bool:
    """Other hardware emulates bfloat16, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # Older versions of PyTorch do not report the instruction sets.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _headline(problem: Problem) -> str:
    return f"{problem.target_name} (class {problem.target}, probability {problem.probability:.3f})"


def _summary(source: str, problem: Problem, explanation: Explanation, out: Path) -> str:
    quantity = "Logit" if problem.against is None else "Logit difference"
    walks = f"{explanation.n_samples} walks, " if explanation.n_samples else ""
    lines = [
        f"{source}: {_headline(problem)}",
        f"{quantity} {float(explanation.output):.2f}, from {float(explanation.baseline_output):.2f}"
        f" at the baseline. {problem.n_features} features, {explanation.estimator} estimator, "
        f"{walks}{explanation.n_evaluations} evaluations.",
        f"Top by API: {_top(explanation, explanation.values)}",
        f"Top by Shapley: {_top(explanation, explanation.shapley)}",
        f"Wrote {out / 'explanation.png'}, with .json and .safetensors beside it.",
    ]
    return "\n".join(map(printable, lines))


def _top(explanation: Explanation, values: Tensor | None) -> str:
    assert values is not None and explanation.feature_names is not None
    top = values[0].argsort(descending=True, stable=True)[:3].tolist()
    return "; ".join(f"{explanation.feature_names[i]} ({values[0, i]:+.2f})" for i in top)
