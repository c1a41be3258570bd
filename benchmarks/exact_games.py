"""Real models as games small enough to solve exactly: a table, a sentence and a photograph.

Each game is a function of 0/1 rows. Game 0 of each kind is for tuning, and the others for reports.

    python benchmarks/exact_games.py DATA
"""

import csv
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from captum_api import fast_copy
from photographs import list_photographs, load_photograph, load_resnet, predicted_class
from saved_results import RESULTS, remember_tensors

CACHE = RESULTS / "tables"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass
class ExactGame:
    name: str
    n: int
    model: Callable[[Tensor], Tensor]

    def table(self) -> Tensor:
        """Row r holds feature i if bit i of r is set."""

        def evaluate() -> Tensor:
            rows = (torch.arange(2**self.n)[:, None] >> torch.arange(self.n)) & 1
            return self.model(rows.float())

        return remember_tensors(CACHE / f"{self.name}.pt", evaluate)

    def shapley(self) -> Tensor:
        table, rows = self.table().double(), torch.arange(2**self.n)
        bits = (rows[:, None] >> torch.arange(self.n)) & 1
        weights = table.new_tensor([1 / (self.n * math.comb(self.n - 1, s)) for s in range(self.n)])
        absent = [rows[bits[:, i] == 0] for i in range(self.n)]
        gains = [table[r + 2**i] - table[r] for i, r in enumerate(absent)]
        return torch.stack(
            [weights[bits[r].sum(1)] @ g for r, g in zip(absent, gains, strict=True)]
        )


def in_batches(function: Callable[[Tensor], Tensor], size: int) -> Callable[[Tensor], Tensor]:
    """Every method gets the model at its best batch size."""
    return torch.no_grad()(lambda rows: torch.cat([function(part) for part in rows.split(size)]))


@cache
def _tumour_network() -> tuple[nn.Module, Tensor]:
    from sklearn.datasets import load_breast_cancer

    columns, labels = map(torch.as_tensor, load_breast_cancer(return_X_y=True))
    rows = ((columns - columns.mean(0)) / columns.std(0))[:, :20].float()
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(rows), labels).backward()
        optimizer.step()
    return model.eval(), rows


def table_game(_: Path, index: int) -> ExactGame:
    """A 20-64-64-2 network trained on the Wisconsin breast cancer data; absent means the mean."""
    model, rows = _tumour_network()
    row = rows[100 * index + 50]
    return ExactGame(f"table-{index}", 20, in_batches(lambda z: model(z * row)[:, 1], 4096))


def sentence_game(data: Path, index: int) -> ExactGame:
    """An SST-2 sentence of 12 tokens under DistilBERT; absent means [MASK]."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()
    with (data / "sst2_dev.tsv").open(encoding="utf-8") as file:
        lines = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        encoded = [tokenizer(line["sentence"])["input_ids"] for line in lines]
    ids = torch.tensor([[tokens for tokens in encoded if len(tokens) == 14][index]])
    target = int(model(ids).logits.argmax())

    def logit(rows: Tensor) -> Tensor:
        present = nn.functional.pad(rows, (1, 1), value=1) > 0.5
        return model(torch.where(present, ids, tokenizer.mask_token_id)).logits[:, target]

    return ExactGame(f"sentence-{index}", 12, in_batches(logit, 64))


def image_game(data: Path, index: int) -> ExactGame:
    """A photograph at 96 px in 3 × 4 patches under ResNet-18; absent means zero."""
    image = load_photograph(list_photographs(data)[10 * index + 4], 96)
    model = fast_copy(load_resnet("resnet18"), image)
    target = predicted_class(model, image)
    mask = torch.arange(96)[:, None] // 32 * 4 + torch.arange(96) // 24

    def logit(rows: Tensor) -> Tensor:
        return model(image * rows[:, None, mask])[:, target]

    return ExactGame(f"image-{index}", 12, in_batches(logit, 48))


KINDS = {"table": table_game, "sentence": sentence_game, "image": image_game}

if __name__ == "__main__":
    for number in range(3):
        for make in KINDS.values():
            game = make(Path(sys.argv[1]), number)
            print(game.name, game.shapley().round(decimals=2).tolist(), flush=True)
