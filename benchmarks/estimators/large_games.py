"""Photographs and reviews with too many features for exact values, and their true API.

    python -m benchmarks.estimators.large_games DATA [NAME ...]

The truth comes from the walks of `difference`, written out here so that they can book for some
features alone: one whole walk over 196 patches takes 19,000 forward passes.
"""

import argparse
import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.estimators.exact_games import in_batches, sentiment_model
from benchmarks.shared.photographs import list_photographs, load_photograph, load_resnet
from benchmarks.shared.saved_results import RESULTS, remember_tensors
from captum_api import fast_copy
from captum_api.masks import patch_mask
from captum_api.text import explain_text

TRUE_WALKS = 8


@dataclass(frozen=True)
class Photograph:
    index: int
    pixels: int
    grid: int
    booked: int

    def arguments(self, data: Path) -> dict:
        inputs = load_photograph(list_photographs(data)[self.index], self.pixels)
        with torch.no_grad():
            target = int(resnet(self.pixels)(inputs).argmax())
        return {"inputs": inputs, "target": target, "feature_mask": patch_mask(inputs, self.grid)}

    def game(self, data: Path) -> tuple[Callable[[Tensor], Tensor], int]:
        inputs, target, mask = self.arguments(data).values()
        model = resnet(self.pixels)
        return in_batches(lambda z: model(inputs * z[:, mask[0]])[:, target], 32), self.grid**2


@dataclass(frozen=True)
class Review:
    file: str
    index: int
    booked: int

    def text(self, data: Path) -> str:
        with (data / self.file).open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
        return rows[self.index]["sentence"]

    def game(self, data: Path) -> tuple[Callable[[Tensor], Tensor], int]:
        model, tokenizer = sentiment_model()
        words = explain_text(model, tokenizer, self.text(data), rule="shapley", n_samples=1)
        ids = tokenizer(self.text(data), return_tensors="pt")["input_ids"]
        (mask,), absent = words.feature_mask, tokenizer.mask_token_id

        def logit(z: Tensor) -> Tensor:
            tokens = torch.where(z[:, mask[0]] | (mask < 0), ids, absent)
            return model(tokens).logits[:, words.target]

        return in_batches(logit, 16), words.values.shape[1]


GAMES: dict[str, Photograph | Review] = {
    "64 patches, a": Photograph(5, 96, 8, booked=64),
    "64 patches, b": Photograph(13, 96, 8, booked=64),
    "64 patches, c": Photograph(23, 96, 8, booked=64),
    "196 patches": Photograph(9, 112, 14, booked=20),
    "review, a": Review("sst2_dev.tsv", 25, booked=32),
    "review, b": Review("sst2_dev.tsv", 71, booked=32),
    "review, c": Review("imdb_sample.tsv", 35, booked=12),
}


@cache
def resnet(pixels: int) -> torch.nn.Module:
    return fast_copy(load_resnet("resnet18"), torch.randn(2, 3, pixels, pixels))


def truth(data: Path, name: str) -> dict[str, Tensor]:
    """The `features` that were booked, their `api`, and its standard `error`."""
    return remember_tensors(RESULTS / "true_api" / f"{name}.pt", lambda: _walk(data, GAMES[name]))


def _walk(data: Path, case: Photograph | Review) -> dict[str, Tensor]:
    v, n = case.game(data)
    generator, pairs = torch.Generator().manual_seed(1234), TRUE_WALKS // 2
    features = torch.randperm(n, generator=generator)[: case.booked].sort().values
    strata = torch.rand(pairs, n, generator=generator).argsort(0)
    times = (strata + torch.rand(pairs, n, generator=generator)) / TRUE_WALKS
    times = torch.where(torch.rand(pairs, n, generator=generator) < 0.5, times, 1 - times)
    results = torch.zeros(TRUE_WALKS, len(features), dtype=torch.float64)
    for walk, ranks in enumerate(torch.cat([times, 1 - times]).argsort(1).argsort(1)):
        prefixes = ranks < torch.arange(n)[:, None]
        path = v(prefixes)
        for column, i in enumerate(features):
            joined = prefixes[: ranks[i] + 1] | (torch.arange(n) == i)
            marginals = v(joined) - path[: len(joined)]
            results[walk, column] = marginals[0] + marginals.diff().clamp(min=0).sum()
    by_pair = (results[:pairs] + results[pairs:]) / 2
    error = by_pair.std(0) / pairs**0.5
    return {"features": features, "api": by_pair.mean(0), "error": error}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    for name in args.names or GAMES:
        found = truth(args.data, name)
        print(
            name, f"has an error of {found['error'].norm() / found['api'].norm():.2f}", flush=True
        )
