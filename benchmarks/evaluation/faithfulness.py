"""The paper's evaluation: how faithful each method's map is on ImageNet photographs.

    python -m benchmarks.evaluation.faithfulness DATA --model resnet18
    python -m benchmarks.evaluation.faithfulness DATA --model vgg19 --paper

The predicted class's logit is explained, from a baseline of zero after normalisation. API has
two rows: its true value by `flips`, and the paper's estimate from slopes by `gradient`. Each
photograph's result is saved when it ends, and a second run continues from there.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import pandas as pd
import torch
import torchvision
from captum.attr import IntegratedGradients
from torch import Tensor, nn

from benchmarks.shared.photographs import MEAN, STD, list_photographs, load_photograph, load_resnet
from captum_api import AggregatedPositiveInteractions, fast_copy
from captum_api.comparison import METHODS, Method, compare
from captum_api.masks import patch_mask

RESULTS = Path(__file__).parents[1] / "results" / "faithfulness"
METRICS = ["insertion", "deletion", "insertion_area", "deletion_area", "features_to_match"]
TRUE_API, PAPERS_API = "API, flips", "API, gradient"
PARTS = ["flips", "paper"]  # The row of the default estimator, and all the others.


@dataclass(frozen=True)
class Setting:
    size: int
    grid: int
    walks: int
    steps: int  # of Integrated Gradients
    photographs: int
    flips: int = 8  # the samples of `flips`


PAPER = Setting(size=224, grid=20, walks=100, steps=100, photographs=32, flips=32)
SMALL = {
    "resnet18": Setting(size=128, grid=6, walks=8, steps=32, photographs=32),
    "resnet50": Setting(size=160, grid=6, walks=8, steps=32, photographs=16),
    "vit": Setting(size=128, grid=4, walks=8, steps=32, photographs=16),
    "vgg19": Setting(size=128, grid=4, walks=8, steps=32, photographs=4),
}


class VisionTransformer(nn.Module):
    """ViT-B/16 at any size. Inputs are normalised as for the ResNets, so all share a baseline."""

    def __init__(self) -> None:
        from transformers import ViTForImageClassification

        super().__init__()
        self.vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        pixels = 2 * (images * self.std + self.mean) - 1
        return self.vit(pixels, interpolate_pos_encoding=True).logits


def load_model(name: str, random_weights: bool) -> nn.Module:
    if name == "vgg19":
        torch.manual_seed(0)
        return torchvision.models.vgg19(weights=None if random_weights else "DEFAULT").eval()
    return VisionTransformer().eval() if name == "vit" else load_resnet(name)


def methods_of(part: str, setting: Setting) -> dict[str, str | Method]:
    if part == "flips":
        options = {"estimator": "flips", "n_samples": setting.flips}
        return {TRUE_API: Method(AggregatedPositiveInteractions, **options)}
    integrated = Method(IntegratedGradients, n_steps=setting.steps, internal_batch_size=8)
    others = {name: name for name in METHODS if name != "API"}
    return {PAPERS_API: "API", **others, "IntegratedGradients": integrated}


def measure(
    model: nn.Module, image: Tensor, part: str, setting: Setting, seed: int
) -> pd.DataFrame:
    comparison = compare(
        model,
        image,
        feature_mask=patch_mask(image, setting.grid),
        methods=methods_of(part, setting),
        n_samples=setting.walks,
        estimator="gradient",
        logits=True,
        seed=seed,
    )
    return comparison.table


def run(args: argparse.Namespace, setting: Setting) -> pd.DataFrame:
    name = f"{args.model}{'-random' * args.random_weights}"
    effort = f"{setting.walks}-{setting.steps}-{setting.flips}"
    folder = RESULTS / f"{name}-{setting.size}px-{setting.grid}-{effort}"
    folder.mkdir(parents=True, exist_ok=True)
    paths = list_photographs(args.data)
    chosen = list(enumerate(paths))[:: max(1, len(paths) // setting.photographs)]
    model, tables = None, {}
    for (seed, path), part in product(chosen[: setting.photographs], args.parts):
        saved = folder / f"{path.stem}-{part}.csv"
        if not saved.exists():
            image = load_photograph(path, setting.size).to(args.device)
            if model is None:
                model = fast_copy(
                    load_model(args.model, args.random_weights).to(args.device), image
                )
            measure(model, image, part, setting, seed).to_csv(saved.with_suffix(".part"))
            saved.with_suffix(".part").replace(saved)
            print(path.name, part, flush=True)
        tables[path.stem, part] = pd.read_csv(saved, index_col="method")
    results = pd.concat(tables, names=["photograph", "part"]).droplevel("part")
    return results[~results.index.duplicated(keep="last")]  # Both parts have the controls.


def print_means(title: str, results: pd.DataFrame) -> None:
    groups = results.groupby("method", sort=False)
    means, errors = groups.mean().map("{:.3f}".format), groups.sem().map("{:.3f}".format)
    print(f"\n{title}\n{(means + ' ± ' + errors).to_string()}")


def report(results: pd.DataFrame) -> None:
    metrics = results[METRICS]
    print_means("Means over the photographs, with standard errors", metrics)
    print_means("Infidelity and cost", results[["infidelity", "scaled_infidelity", "evaluations"]])
    for reference in results.index.unique("method").intersection([TRUE_API, PAPERS_API, "Shapley"]):
        paired = (
            metrics - metrics.xs(reference, level="method").loc[results.index.droplevel(1)].values
        )
        title = f"Differences from {reference}, with paired standard errors"
        print_means(title, paired.drop(reference, level="method"))
    counts = results["features_to_match"].groupby("method", sort=False)
    print("\nFeatures to match: quantiles")
    print(counts.quantile([0, 0.1, 0.25, 0.5, 0.75, 1]).unstack().to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=SMALL, default="resnet18")
    parser.add_argument("--paper", action="store_true", help=f"the paper's setting: {PAPER}")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="which rows")
    parser.add_argument("--random-weights", action="store_true", help="for a trial run of vgg19")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    for field in vars(PAPER):
        parser.add_argument(f"--{field}", type=int, help="in place of the setting's")
    args = parser.parse_args()
    if args.random_weights and args.model != "vgg19":
        parser.error("--random-weights is for --model vgg19")
    changes = {field: getattr(args, field) for field in vars(PAPER) if getattr(args, field)}
    setting = replace(PAPER if args.paper else SMALL[args.model], **changes)
    print(args.model, setting)
    report(run(args, setting))


if __name__ == "__main__":
    main()
