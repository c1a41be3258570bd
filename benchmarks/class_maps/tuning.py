"""Choose the class map's path, depths, blend, smoothing and samples, on the even photographs.

    python -m benchmarks.class_maps.tuning DATA --model resnet18

Each variant changes one thing in the first. Slopes and scores are saved as they come.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.class_maps.scoring import (
    GRID,
    SIZE,
    Classifier,
    area_gaps,
    crop,
    spread,
    to_patches,
)
from benchmarks.shared.photographs import list_photographs
from benchmarks.shared.saved_results import RESULTS, remember, remember_tensors, show
from captum_api.game import LayerPaths, Model, Site, Trace
from captum_api.vision._preprocessing import blurred


@dataclass(frozen=True)
class Variant:
    """`depths` are a ResNet's stages, or how many of the transformer's blocks lie before."""

    depths: tuple[int, ...]
    path: str = "straight"
    blend: str = "norm"
    sigma: float = 0.5  # in patches
    samples: int = 8


SCALES = {
    "deviation": torch.std,
    "total": lambda heat: heat.abs().mean(),
    "norm": lambda heat: heat.square().mean().sqrt(),
}
Stages, Blocks = partial(Variant, depths=(2, 3, 4)), partial(Variant, depths=(6, 8, 10), samples=4)
VARIANTS = {
    "resnet18": {
        "first": Stages(),
        "ramp": Stages(path="ramp"),
        "equal totals": Stages(blend="total"),
        "equal deviations": Stages(blend="deviation"),
        "stages 3, 4": Stages(depths=(3, 4)),
        "sigma 1": Stages(sigma=1),
        "4 samples": Stages(samples=4),
    },
    "resnet50": {
        "first": Stages(),
        "ramp": Stages(path="ramp"),
        "stages 3, 4": Stages(depths=(3, 4)),
        "stage 4": Stages(depths=(4,)),
    },
    "vit": {
        "first": Blocks(),
        "class token moves": Blocks(path="straight, with the class token"),
        "ramp": Blocks(path="ramp"),
        "blocks 4, 6, 8": Blocks(depths=(4, 6, 8)),
    },
}


@dataclass
class Trial:
    """One photograph, with the paths of all the depths that are tried."""

    classifier: Classifier
    photograph: Path

    @cached_property
    def image(self) -> Tensor:
        return self.classifier.preprocess(crop(self.photograph))[None]

    @cached_property
    def target(self) -> int:
        return int(self.classifier.probabilities(self.image).argmax())

    @cached_property
    def paths(self) -> dict:
        classifier, variants = self.classifier, VARIANTS[self.classifier.name].values()
        depths = sorted({depth for variant in variants for depth in variant.depths})
        if classifier.name == "vit":
            layers = [classifier.blocks[depth - 1] for depth in depths]
        else:
            layers = [classifier.judge.get_submodule(f"layer{depth}") for depth in depths]
        trace = Trace(Model(classifier.judge, None), self.image, self.target)
        found = LayerPaths(trace, 0 * self.image, [Site(layer) for layer in layers])
        return dict(zip(depths, found.paths, strict=True))

    def layer_map(self, depth: int, kind: str, samples: int) -> Tensor:
        """The mean slope of each cell, of shape (h, w)."""
        is_vit, generator = self.classifier.name == "vit", torch.Generator().manual_seed(depth)
        path = self.paths[depth]
        shape = (samples, 1, *((path.end.shape[1], 1) if is_vit else (1, *path.end.shape[2:])))
        times = (torch.arange(samples) + torch.rand(samples, generator=generator)) / samples
        shares = times.view(-1, *[1] * (len(shape) - 1)).expand(shape).clone()
        weights = torch.ones(shape)
        if kind == "ramp":
            shares = (3 * shares - 2 * torch.rand(shape, generator=generator)).clamp(0, 1)
            weights = shares * (1 - shares) + 1e-6
        if is_vit and kind != "straight, with the class token":
            shares[:, :, 0] = 1
        between = path.start + shares.requires_grad_() * (path.end - path.start)
        total = path.tail(between.flatten(0, 1))[:, self.target].sum()
        means = (torch.autograd.grad(total, shares)[0] * weights).sum(0) / weights.sum(0)
        return means[0, 1:].view(GRID, GRID) if is_vit else means[0, 0]

    def measure(self, variant: Variant) -> dict:
        values, folder = torch.zeros(GRID**2), RESULTS / "class-maps-tuning" / self.classifier.name
        for depth in variant.depths:
            how = (depth, variant.path, variant.samples)
            saved = folder / f"{self.photograph.stem} {how}.pt"
            cells = remember_tensors(saved, partial(self.layer_map, *how))
            pixels = F.interpolate(cells[None, None], SIZE, mode="bilinear")
            smooth = blurred(pixels, variant.sigma * SIZE / GRID)[0, 0]
            values += to_patches(smooth / SCALES[variant.blend](smooth))
        return area_gaps(self.classifier, self.image, self.target, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=VARIANTS, default="resnet18")
    parser.add_argument("--cases", type=int, default=16)
    args = parser.parse_args()
    torch.set_num_threads(1)
    classifier, gaps = Classifier(args.model), {}
    for path in spread(list_photographs(args.data)[::2])[: args.cases]:
        trial = Trial(classifier, path)
        for name, variant in VARIANTS[args.model].items():
            work = partial(trial.measure, variant)
            key = f"{path.stem} {variant}"
            gaps[name, path.stem] = remember(f"class-maps-tuning-{args.model}", key, work)
    table = pd.DataFrame(gaps).T.drop(columns="coarse")
    scores = table.mean(axis=1).unstack(0, sort=False)
    gains = scores.sub(scores["first"], axis=0)
    summary = table.groupby(level=0, sort=False).mean()
    show(args.model, summary.assign(score=scores.mean(), gain=gains.mean(), error=gains.sem()))


if __name__ == "__main__":
    main()
