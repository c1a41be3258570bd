"""The maps that the speed benchmarks aim at: a long run, and the paper's 30 walks.

Algorithm 1 is written out here without the library, so that the library is not its own judge.
Each walk is saved when it ends, and a second run continues from there.

    python -m benchmarks.speed.reference_maps DATA --model resnet18 --photographs 1 9 17
"""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from benchmarks.shared.photographs import (
    list_photographs,
    load_photograph,
    load_resnet,
    predicted_class,
)
from benchmarks.shared.saved_results import RESULTS, remember_tensors

CACHE = RESULTS / "walks"
PAPER_WALKS = 30


@dataclass(frozen=True)
class Setting:
    model: str
    size: int
    grid: int
    long_walks: int


SETTINGS = {
    "resnet18": Setting("resnet18", size=160, grid=10, long_walks=32),
    "resnet50": Setting("resnet50", size=224, grid=20, long_walks=12),
}


class Reference:
    """Algorithm 1 for one photograph's predicted class, with a zero baseline."""

    def __init__(self, setting: Setting, model: nn.Module, path: Path) -> None:
        self.setting, self.model, self.n = setting, model, setting.grid**2
        self.image = load_photograph(path, setting.size)
        self.target = predicted_class(model, self.image)
        band = torch.arange(setting.size) * setting.grid // setting.size
        self.mask = (band[:, None] * setting.grid + band)[None, None]
        self.folder = CACHE / setting.model / path.stem

    def long_run(self) -> Tensor:
        k = self.setting.long_walks
        generator = torch.Generator().manual_seed(10_001)
        strata = torch.rand(k, self.n, generator=generator).argsort(0)
        times = strata + torch.rand(k, self.n, generator=generator)
        return self._solo() + self._walks("long", times.argsort(1).argsort(1)).mean(0)

    def paper_run(self, walks: int = PAPER_WALKS) -> Tensor:
        times = torch.rand(PAPER_WALKS, self.n, generator=torch.Generator().manual_seed(10_002))
        return self._solo() + self._walks("paper", times.argsort(1).argsort(1)[:walks]).mean(0)

    @cached_property
    def _folded(self) -> nn.Module:
        return fuse(self.model).requires_grad_(False).to(memory_format=torch.channels_last)

    def _masked(self, coalitions: Tensor) -> Tensor:
        images = self.image * coalitions[:, self.mask[0]]
        return images.contiguous(memory_format=torch.channels_last)

    def _solo(self) -> Tensor:
        def compute() -> Tensor:
            coalitions = torch.cat([torch.zeros(1, self.n), torch.eye(self.n)])
            logits = torch.cat([self._folded(self._masked(c)) for c in coalitions.split(16)])
            return logits[1:, self.target] - logits[0, self.target]

        return self._cached("solo", compute)

    def _walks(self, name: str, ranks: Tensor) -> Tensor:
        bookings = []
        for walk, rank in enumerate(ranks):
            present = rank < torch.arange(self.n)[:, None]
            slopes = self._cached(f"{name}-{walk}", lambda p=present: self._slopes(p))
            bookings.append((slopes.diff(dim=0).clamp(min=0) * ~present[1:]).sum(0))
        return torch.stack(bookings)

    def _slopes(self, coalitions: Tensor) -> Tensor:
        slopes = []
        for batch in coalitions.split(2_000 // self.n):
            images = self._masked(batch).requires_grad_()
            (gradient,) = torch.autograd.grad(self._folded(images)[:, self.target].sum(), images)
            products = (gradient * self.image).sum(1).flatten(1)
            slopes.append(
                torch.zeros(len(batch), self.n).index_add(1, self.mask.flatten(), products)
            )
        return torch.cat(slopes)

    def _cached(self, name: str, compute) -> Tensor:
        return remember_tensors(self.folder / f"{name}.pt", compute)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=SETTINGS, default="resnet18")
    parser.add_argument("--photographs", type=int, nargs="+", required=True)
    parser.add_argument("--long-only", action="store_true", help="skip the paper's walks")
    args = parser.parse_args()
    model, paths = load_resnet(args.model), list_photographs(args.data)
    for index in args.photographs:
        reference = Reference(SETTINGS[args.model], model, paths[index])
        reference.long_run()
        if not args.long_only:
            reference.paper_run()
        print(paths[index].name, flush=True)


if __name__ == "__main__":
    main()
