"""The class map beside its peers, on `more_images`, which the tuning never saw.

    python -m benchmarks.class_maps.run DATA --model resnet50
    python -m benchmarks.class_maps.run DATA --model resnet50 --parts cost --cases 5

Run `cost` in a process of its own, since it reports the peak memory. Results are saved as they
come, and a second run continues from there.
"""

import argparse
import resource
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from scipy.stats import spearmanr
from torch import Tensor

from benchmarks.class_maps.scoring import GRID, MODELS, SIZE, Classifier, area_gaps, crop, spread
from benchmarks.shared.checkouts import package_of
from benchmarks.shared.saved_results import remember, show, timed
from captum_api import diagnostics, vision

OURS, OTHER = "Class map", "the other checkout's"
USUAL = [OURS, OTHER, "Grad-CAM", "Finer-CAM", "LibraGrad"]


@dataclass
class Benchmark:
    classifier: Classifier
    data: Path
    names: list[str] | None
    cases: int
    beside: Path | None

    @cached_property
    def paths(self) -> list[Path]:
        return spread(sorted((self.data / "more_images").glob("*.JPEG")))

    @cached_property
    def methods(self) -> dict[str, Callable[[Image.Image, int], Tensor]]:
        from benchmarks.class_maps.peers import peers

        def on_picture(peer: Callable, picture: Image.Image, target: int) -> Tensor:
            return peer(self.inputs(picture), target)

        others = {name: partial(on_picture, peer) for name, peer in peers(self.classifier).items()}
        methods = {OURS: self.class_map} | others
        if self.beside:
            methods[OTHER] = partial(self.class_map, package=package_of(self.beside, "vision"))
        return {name: methods[name] for name in self.names or USUAL if name in methods}

    def class_map(
        self, picture: Image.Image, target: int, seed: int = 0, package: Any = vision
    ) -> Tensor:
        model, preprocess = self.classifier.model, self.classifier.preprocess
        return package.class_map(model, picture, preprocess, target=target, seed=seed).values[0]

    def inputs(self, picture: Image.Image) -> Tensor:
        return self.classifier.preprocess(picture)[None]

    def remember(self, part: str, key: str, measure: Callable[..., Any], *args: Any) -> Any:
        return remember(f"class-maps-{part}-{self.classifier.name}", key, partial(measure, *args))

    def classes(self, path: Path) -> list[int]:
        """The predicted class, and an unrelated one: that with the median probability."""

        def measure() -> list[int]:
            probabilities = self.classifier.probabilities(self.inputs(crop(path)))[0]
            return [int(probabilities.argmax()), int(probabilities.median(0).indices)]

        return self.remember("classes", path.stem, measure)

    def made(self, path: Path, name: str) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            values, seconds = timed(self.methods[name], crop(path), self.classes(path)[0])
            return {"seconds": seconds, "values": values.tolist()}

        return self.remember("maps", f"{path.stem} {name}", measure)

    def scored(self, path: Path, name: str) -> dict[str, float]:
        made = self.made(path, name)
        game = self.classifier, self.inputs(crop(path)), self.classes(path)[0]
        values, key = torch.tensor(made["values"]), f"{path.stem} {name}"
        return self.remember("areas", key, area_gaps, *game, values) | {"seconds": made["seconds"]}


def paired(scores: pd.Series) -> pd.DataFrame:
    """Each method's mean, and the class map's lead over it with its paired standard error."""
    table = scores.unstack(1, sort=False)
    leads = table.rsub(table.get(OURS, float("nan")), axis=0)
    return pd.DataFrame({"mean": table.mean(), "lead": leads.mean(), "error": leads.sem()})


def areas(bench: Benchmark) -> None:
    paths = bench.paths[: bench.cases]
    rows = {(path.stem, name): bench.scored(path, name) for path in paths for name in bench.methods}
    table = pd.DataFrame(rows).T.astype(float)
    table["both"] = table[["zero", "blur"]].mean(axis=1)
    for column in ("zero", "blur", "both", "coarse"):
        show(f"Insertion area minus deletion area: {column}", paired(table[column]))
    show("Median CPU seconds", table[["seconds"]].groupby(level=1, sort=False).median())


def mosaics(bench: Benchmark) -> None:
    labels = pd.read_csv(bench.data / "more_image_labels.tsv", sep="\t", index_col="file")[
        "class_index"
    ]
    half, shares = SIZE // 2, {}

    def share(paths: list[Path], tile: int, name: str) -> float:
        mosaic = Image.new("RGB", (SIZE, SIZE))
        for place, path in enumerate(paths):
            mosaic.paste(crop(path).resize((half, half)), (place % 2 * half, place // 2 * half))
        credit = bench.methods[name](mosaic, int(labels[paths[tile].name])).clamp(min=0)
        tiles = credit.view(2, GRID // 2, 2, GRID // 2).sum((1, 3)).flatten()
        return float(tiles[tile] / tiles.sum()) if tiles.any() else 0.25

    for case in range(bench.cases):
        index, tile = case % 4, (case + case // 4) % 4
        for name in bench.methods:
            arguments = bench.paths[4 * index : 4 * index + 4], tile, name
            key = f"{index} {tile} {name}"
            shares[case, name] = bench.remember("mosaics", key, share, *arguments)
    show("Share of the positive credit on the right tile of a mosaic", paired(pd.Series(shares)))


def stability(bench: Benchmark) -> None:
    def measure(path: Path) -> dict[str, float]:
        (target, unrelated), first = bench.classes(path), bench.made(path, OURS)["values"]
        others = {
            "another seed": bench.class_map(crop(path), target, seed=1),
            "unrelated class": bench.class_map(crop(path), unrelated, seed=2),
        }
        return {name: spearmanr(first, values).statistic for name, values in others.items()}

    paths = bench.paths[: bench.cases]
    table = pd.DataFrame([bench.remember("stability", p.stem, measure, p) for p in paths])
    show("Rank correlation with the class map", table.agg(["mean", "min", "max", "count"]))


def weights(bench: Benchmark) -> None:
    def measure(path: Path) -> dict[str, Any]:
        classifier = bench.classifier
        prepared = vision.prepare_image(classifier.model, crop(path), classifier.preprocess)
        report = diagnostics.check(vision.ClassMap, prepared.forward, **prepared.arguments)
        randomized = {f"{share:.0%} random": float(r) for share, r in report.randomized.items()}
        return {**randomized, "verdict": report.verdict}

    rows = {
        path.stem: bench.remember("weights", path.stem, measure, path)
        for path in bench.paths[: bench.cases]
    }
    show("Rank correlation after randomising the top layers", pd.DataFrame(rows).T)


def cost(bench: Benchmark) -> None:
    """Each call is timed between forward passes of the unmodified model on one photograph."""
    model, preprocess = bench.classifier.model, bench.classifier.preprocess
    pictures = [crop(path) for path in bench.paths[: bench.cases]]
    forward = torch.no_grad()(partial(timed, model, bench.inputs(pictures[0])))

    def in_forward_passes(given: Any) -> tuple[float, float]:
        before = [forward()[1] for _ in range(2)]
        seconds = timed(vision.class_map, model, given, preprocess)[1]
        return seconds, seconds / statistics.median([*before, forward()[1]])

    def measure() -> dict[str, float]:
        seconds, passes = zip(*map(in_forward_passes, pictures), strict=True)
        result = {"seconds": statistics.median(seconds), "passes": statistics.median(passes)}
        result |= {"fewest": min(passes), "most": max(passes)}
        result["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        return result | {"passes, in a list of 4": in_forward_passes(pictures[:4])[1] / 4}

    show("Cost on one thread", pd.DataFrame([bench.remember("cost", OURS, measure)]))


PARTS = {part.__name__: part for part in (areas, mosaics, stability, weights, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=MODELS, default="resnet18")
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS)[:-1])
    parser.add_argument("--methods", nargs="+", help="of the areas and the mosaics; see peers.py")
    parser.add_argument("--cases", type=int, default=48)
    parser.add_argument("--beside", type=Path, help="another checkout, whose map is a peer")
    args = parser.parse_args()
    torch.set_num_threads(1)
    bench = Benchmark(Classifier(args.model), args.data, args.methods, args.cases, args.beside)
    for part in args.parts:
        PARTS[part](bench)


if __name__ == "__main__":
    main()
