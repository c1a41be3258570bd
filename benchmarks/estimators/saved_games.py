"""The tables that `exact_games.py` saves, replayed with NumPy alone."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

TABLES = Path(__file__).parents[1] / "results" / "tables"
RECORDS = TABLES.parent / "replays.jsonl"
FEATURES = {"table": 20, "sentence": 11, "image": 12, "passages": 9}
TUNING, REPORTED = (0, 2), (1, 3)
# The budgets for Shapley values, in walks of n − 1 evaluations.
SHAPLEY_WALKS = (4, 8, 16, 24, 36)


@dataclass
class SavedGame:
    """A game as a function of 0/1 rows. It notes its calls, so that they can be charged.

    Attributes:
        table: Row r holds feature i if bit i of r is set.
        call_sizes: Numbers of rows in a call.
        row_seconds: The real model's CPU seconds a row, in calls of those sizes.
    """

    table: np.ndarray
    call_sizes: np.ndarray
    row_seconds: np.ndarray
    calls: list[np.ndarray] = field(default_factory=list)

    def __call__(self, rows) -> np.ndarray:
        rows = np.atleast_2d(np.asarray(rows)).astype(np.int64)
        self.calls.append(rows @ 2 ** np.arange(self.n))
        return self.table[self.calls[-1]].astype(np.float64)

    @property
    def n(self) -> int:
        return len(self.table).bit_length() - 1

    def forget(self) -> None:
        self.calls.clear()

    def distinct_rows(self) -> int:
        return len(np.unique(np.concatenate(self.calls)))

    def charged_seconds(self) -> float:
        sizes = [len(call) for call in self.calls]
        return float(np.interp(sizes, self.call_sizes, self.row_seconds) @ sizes)

    @cached_property
    def shapley(self) -> np.ndarray:
        weights = self._weights(self.n - 1)
        return np.array([weights @ _difference(self.table, i) for i in range(self.n)])

    @cached_property
    def positive_pairs(self) -> np.ndarray:
        weights, pairs = self._weights(self.n - 2), np.zeros((self.n, self.n))
        for i in range(self.n):
            marginals = _difference(self.table, i)
            for j in range(i):
                pairs[i, j] = pairs[j, i] = weights @ _difference(marginals, j).clip(min=0)
        return pairs

    @property
    def api(self) -> np.ndarray:
        return self.table[2 ** np.arange(self.n)] - self.table[0] + self.positive_pairs.sum(1)

    def _weights(self, features: int) -> np.ndarray:
        sizes = np.zeros(1, dtype=np.int64)
        for _ in range(features):
            sizes = np.concatenate([sizes, sizes + 1])
        return np.array([1 / (self.n * math.comb(self.n - 1, s)) for s in range(self.n)])[sizes]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(partial := path.with_suffix(".partial.npz"), **asdict(self))
        partial.replace(path)


def _difference(table: np.ndarray, bit: int) -> np.ndarray:
    return np.diff(table.reshape(-1, 2, 2**bit), axis=1).ravel()


def path_of(kind: str, index: int) -> Path:
    return TABLES / f"{kind}-{index}.npz"


@cache
def load_game(kind: str, index: int) -> SavedGame:
    if not path_of(kind, index).exists():
        raise SystemExit(f"{path_of(kind, index)} is missing. Run exact_games.py first.")
    saved = np.load(path_of(kind, index))
    return SavedGame(saved["table"], saved["call_sizes"], saved["row_seconds"])


def replay(
    name: str,
    method: Callable,
    kind: str,
    budget: int,
    *,
    rule: str = "shapley",
    seeds: int = 10,
    games: tuple[int, ...] = REPORTED,
) -> None:
    """Runs `method(game, budget, seed)` on the games, unless that is on record.

    It returns the values, or the values and the half-widths of their intervals.
    """
    for index in games:
        key = {"rule": rule, "method": name, "kind": kind, "budget": budget, "game": index}
        if any(key.items() <= record.items() for record in read_records()):
            continue
        game = load_game(kind, index)
        truth, runs = getattr(game, rule), []
        for seed in range(seeds):
            game.forget()
            np.random.seed(seed)
            start = time.process_time()
            found = np.asarray(method(game, budget, seed), dtype=float).reshape(-1, game.n)
            own, misses = time.process_time() - start, np.abs(found[0] - truth)
            covered = (misses <= found[1] + 1e-6).mean() if len(found) > 1 else np.nan
            error = np.square(misses).sum() / np.square(truth).sum()
            runs.append((game.distinct_rows(), error, covered, own, game.charged_seconds()))
        evaluations, error, covered, _, charged = np.mean(runs, 0).tolist()
        own = float(np.median([run[3] for run in runs]))  # A first run may compile or import.
        measured = {"evaluations": evaluations, "squared error": error, "covered": covered}
        with RECORDS.open("a", encoding="utf-8") as file:
            print(json.dumps(key | measured | {"own": own, "seconds": own + charged}), file=file)


def read_records() -> list[dict]:
    lines = RECORDS.read_text(encoding="utf-8").splitlines() if RECORDS.exists() else []
    return [json.loads(line) for line in lines]
