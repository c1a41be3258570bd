"""A model that leans on a watermark stamped four times: which methods put the watermark first?

    python -m benchmarks.evaluation.planted_cue

Images are 4 x 4 cells of noise. A watermark fills four cells in 90% of class 1 and 5% of class 0;
a ring fills one cell in 75% and 25%. The watermark is thus the stronger cue, at 5.1 in log-odds
against 2.2. Under max pooling, one copy says as much as four. Under mean pooling, the control,
the copies add up and nothing is redundant. The first argument, a data folder, is not needed.
"""

import argparse
from dataclasses import dataclass

import pandas as pd
import torch
from captum.attr import FeatureAblation
from torch import Tensor, nn

from captum_api import AggregatedPositiveInteractions, compare
from captum_api.comparison import METHODS, Method
from captum_api.masks import patch_mask

GRID, CELL, COPIES, NOISE, WALKS = 4, 6, 4, 0.15, 24
WATERMARK = torch.tensor([[1.0, -1, 1], [-1, 1, -1], [1, -1, 1]])
RING = torch.tensor([[1.0, 1, 1], [1, 0, 1], [1, 1, 1]])


@dataclass(frozen=True)
class Images:
    pixels: Tensor
    watermarks: Tensor  # (B, COPIES) cells
    ring: Tensor  # (B, 1) cell


def draw(has_watermark: Tensor, has_ring: Tensor) -> Images:
    count = len(has_ring)
    places = torch.rand(count, GRID**2).argsort(1)
    watermarks, ring = places[:, :COPIES], places[:, COPIES : COPIES + 1]
    cells = NOISE * torch.randn(count, GRID**2, CELL, CELL)
    rows = torch.arange(count)[:, None]
    cells[rows, watermarks, 1:4, 1:4] += has_watermark.view(-1, 1, 1, 1) * WATERMARK
    cells[rows, ring, 1:4, 1:4] += has_ring.view(-1, 1, 1, 1) * RING
    pixels = cells.view(count, GRID, GRID, CELL, CELL).transpose(2, 3)
    return Images(pixels.reshape(count, 1, GRID * CELL, GRID * CELL), watermarks, ring)


def draw_labelled(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.rand(count) < 0.5
    has_watermark = torch.rand(count) < torch.where(labels, 0.9, 0.05)
    has_ring = torch.rand(count) < torch.where(labels, 0.75, 0.25)
    return draw(has_watermark, has_ring).pixels, labels.float()


class Classifier(nn.Module):
    """Gives the log-odds of class 1."""

    def __init__(self, pooling: str) -> None:
        super().__init__()
        self.detect, self.decide, self.pooling = nn.Conv2d(1, 12, 3), nn.Linear(12, 1), pooling

    def forward(self, images: Tensor) -> Tensor:
        found = self.detect(images).relu().flatten(2)
        # The factor brings the mean to the scale of the maximum, so that both train alike.
        pooled = found.amax(2) if self.pooling == "max" else found.mean(2) * CELL**2
        return self.decide(pooled)[:, 0]


def train(pooling: str, steps: int = 400) -> nn.Module:
    model = Classifier(pooling)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        images, labels = draw_labelled(64)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(images), labels).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def true_effects(model: nn.Module) -> dict[str, float]:
    """The accuracy, and what each cue adds to the log-odds of an image that has the other."""
    yes, no = torch.ones(500), torch.zeros(500)
    both = model(draw(yes, yes).pixels).mean()
    images, labels = draw_labelled(2000)
    return {
        "accuracy": float(((model(images) > 0) == labels).float().mean()),
        "all watermarks": float(both - model(draw(no, yes).pixels).mean()),
        "ring": float(both - model(draw(yes, no).pixels).mean()),
    }


def rank_cues(model: nn.Module, count: int, seed: int) -> pd.DataFrame:
    images = draw(torch.ones(count), torch.ones(count))
    methods = {
        "API, difference": Method(
            AggregatedPositiveInteractions, estimator="difference", n_samples=WALKS
        ),
        "API, flips": Method(AggregatedPositiveInteractions, estimator="flips", n_samples=WALKS),
        "API, gradient": "API",
        **{name: name for name in METHODS if name != "API"},
        "FeatureAblation": FeatureAblation,
    }
    comparison = compare(
        model,
        images.pixels,
        feature_mask=patch_mask(images.pixels, GRID),
        methods=methods,
        n_samples=WALKS,
        estimator="gradient",
        seed=seed,
    )
    rows = {}
    for name, scores in comparison.scores.items():
        watermarks, ring = scores.gather(1, images.watermarks), scores.gather(1, images.ring)
        rows[name] = {
            "one watermark": watermarks.mean().item(),
            "ring": ring.mean().item(),
            "copies above ring": (watermarks > ring).float().mean().item(),
            "top is watermark": (watermarks.amax(1) == scores.amax(1)).float().mean().item(),
        }
    return pd.DataFrame(rows).T.drop("Centre")


def summarise(by_seed: pd.DataFrame) -> str:
    groups = by_seed.groupby(level=1, sort=False)
    means, errors = groups.mean().map("{:.2f}".format), groups.sem().map("{:.2f}".format)
    return (means + " ± " + errors).to_string()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", help="ignored")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--images", type=int, default=12, help="explained for each seed")
    args = parser.parse_args()
    for pooling in ("max", "mean"):
        effects, rankings = {}, {}
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model = train(pooling)
            effects[seed] = pd.DataFrame([true_effects(model)], index=["model"])
            rankings[seed] = rank_cues(model, args.images, seed)
        print(f"\n{pooling} pooling: means over {args.seeds} seeds, with standard errors")
        print(summarise(pd.concat(effects)))
        print(summarise(pd.concat(rankings)), flush=True)


if __name__ == "__main__":
    main()
