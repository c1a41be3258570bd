"""Real models as games small enough to solve exactly, saved as tables of all their coalitions.

    python -m benchmarks.estimators.exact_games DATA [table] [sentence] [image] [passages]

Each game is a function of 0/1 rows. The even games of each kind are for tuning, and the odd for
reports. `saved_games.py` replays them.
"""

import argparse
import csv
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.estimators.saved_games import FEATURES, REPORTED, TUNING, SavedGame, path_of
from benchmarks.shared.photographs import (
    list_photographs,
    load_photograph,
    load_resnet,
    predicted_class,
)
from benchmarks.shared.saved_results import timed
from captum_api import fast_copy

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
READER = "google/flan-t5-small"

Played = Callable[[Tensor], Tensor]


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


def table_game(_: Path, index: int) -> Played:
    """A 20-64-64-2 network trained on the Wisconsin breast cancer data; absent means the mean."""
    model, rows = _tumour_network()
    row = rows[90 * index + 50]
    return in_batches(lambda z: model(z * row)[:, 1], 4096)


@cache
def sentiment_model():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT).eval()
    return model, AutoTokenizer.from_pretrained(SENTIMENT)


def sentences_of(data: Path, words: int) -> list[str]:
    """The SST-2 sentences with this many words, those of the fewest tokens first."""
    tokenizer = sentiment_model()[1]
    with (data / "sst2_dev.tsv").open(encoding="utf-8") as file:
        lines = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        texts = [line["sentence"].strip() for line in lines]
    fitting = [text for text in texts if len(text.split()) == words]
    return sorted(fitting, key=lambda text: len(tokenizer.tokenize(text)))


def sentence_game(data: Path, index: int) -> Played:
    """An SST-2 sentence under DistilBERT; absent means [MASK]."""
    model, tokenizer = sentiment_model()
    words = sentences_of(data, FEATURES["sentence"])[index].split()
    encoded = tokenizer(words, is_split_into_words=True)
    ids = torch.tensor([encoded["input_ids"]])
    target = int(model(ids).logits.argmax())

    def logit(rows: Tensor) -> Tensor:
        present = nn.functional.pad(rows[:, encoded.word_ids()[1:-1]], (1, 1), value=1) > 0.5
        return model(torch.where(present, ids, tokenizer.mask_token_id)).logits[:, target]

    return in_batches(logit, 64)


def image_game(data: Path, index: int) -> Played:
    """A photograph at 72 px in 3 × 4 patches under ResNet-18; absent means zero."""
    image = load_photograph(list_photographs(data)[5 * index + 4], 72)
    model = fast_copy(load_resnet("resnet18"), image)
    target = predicted_class(model, image)
    mask = torch.arange(72)[:, None] // 24 * 4 + torch.arange(72) // 18
    return in_batches(lambda rows: model(image * rows[:, None, mask])[:, target], 48)


def passages_game(data: Path, index: int) -> Played:
    """The log probability of an RGB answer under flan-t5-small; absent means deleted.

    Three passages hold the answer and the others do not. Each is cut to ten words.
    """
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(READER)
    model = AutoModelForSeq2SeqLM.from_pretrained(READER).eval()
    others = FEATURES["passages"] - 3
    with (data / "rgb_counterfactual.jsonl").open(encoding="utf-8") as file:
        items = [json.loads(line) for line in file]
    usable = [i for i in items if len(i["supporting"]) >= 3 and len(i["distracting"]) >= 3]
    item, answer = usable[index], usable[index]["answer"]
    spare = item["distracting"] + usable[-1 - index]["distracting"]
    passages = [_around(text, answer) for text in item["supporting"][:3] + spare[:others]]
    passages = np.random.default_rng(index).permutation(passages)
    labels = torch.tensor([tokenizer(answer, add_special_tokens=False)["input_ids"]])

    def prompt(row: Tensor) -> str:
        return "\n".join([*passages[row.numpy() > 0.5], f"Question: {item['question']}"])

    def log_probability(rows: Tensor) -> Tensor:
        batch = tokenizer([prompt(row) for row in rows], padding=True, return_tensors="pt")
        wanted = labels.repeat(len(rows), 1)
        logits = model(**batch, labels=wanted).logits
        return logits.log_softmax(-1).gather(2, wanted[..., None]).sum((1, 2))

    def by_length(rows: Tensor) -> Tensor:
        order = rows.sum(1).argsort()
        return in_batches(log_probability, 16)(rows[order])[order.argsort()]

    return by_length


def _around(text: str, answer: str) -> str:
    """Ten words that end with the answer, or the first ten."""
    before, found, _ = text.partition(answer)
    return " ".join((before + found).split()[-10:] if found else text.split()[:10])


KINDS = {
    "table": table_game,
    "sentence": sentence_game,
    "image": image_game,
    "passages": passages_game,
}


def tabulate(kind: str, index: int, data: Path) -> SavedGame:
    model, n = KINDS[kind](data, index), FEATURES[kind]
    rows = ((torch.arange(2**n)[:, None] >> torch.arange(n)) & 1).float()
    table, seconds = timed(model, rows)
    sizes = [1, 4, 16] + [64, 256, 1024] * (kind == "table")
    calls = [rows[torch.randint(2**n, (size,))] for size in sizes]
    small = np.array([[timed(model, call)[1] for call in calls] for _ in range(2)]).min(0)
    sizes = np.array([*sizes, 4 * sizes[-1]])
    return SavedGame(table.numpy(), sizes, np.append(small / sizes[:-1], seconds / 2**n))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for number in sorted(TUNING + REPORTED):
        for chosen in args.kinds:
            if not (path := path_of(chosen, number)).exists():
                tabulate(chosen, number, args.data).save(path)
                print(path, flush=True)
