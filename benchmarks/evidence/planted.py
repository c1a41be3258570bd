"""Whether the roles of sources are right, and what a screen keeps, on games that are known.

python -m benchmarks.evidence.planted
"""

import argparse
import inspect
import random
from collections.abc import Callable
from unittest import mock

import pandas as pd
import torch
from torch import Tensor

from benchmarks.shared.saved_results import show
from captum_api.estimators import Settings, estimate
from captum_api.estimators.search import _screen
from captum_api.explanation.subjects import Answer
from captum_api.game import Game, OnBatch
from captum_api.text._answer import _PREFERENCES
from captum_api.text._roles import estimate_with_roles

# The log probability that the first sources add, and their roles by initial.
ROLES = {
    "a and (b or c)": (lambda a, b, c: 5 * (a & (b | c)), "nbb"),
    "three copies": (lambda a, b, c: 5 * (a | b | c), "bbb"),
    "two facts, each twice": (lambda a, b, c, d: 5 * ((a | b) & (c | d)), "bbbb"),
    "one source, two false copies": (lambda a, b, c: 6 * a - 2 * (b | c), "naa"),
    "two copies, two false copies": (lambda a, b, c, d: 6 * (a | b) - 2 * (c | d), "bbaa"),
}
TEAMS = {
    "three of five": lambda a, b, c, d, e: a.int() + b + c + d + e >= 3,
    "a or bcd": lambda a, b, c, d: a | (b & c & d),
    "a + bc − de": lambda a, b, c, d, e: a + 1.0 * (b & c) - 1.0 * (d & e),
    "ab(c or d)": lambda a, b, c, d: a & b & (c | d),
    "(a or b)(c or d)(e or f)": lambda a, b, c, d, e, f: (a | b) & (c | d) & (e | f),
    "ab or cd or ef": lambda a, b, c, d, e, f: (a & b) | (c & d) | (e & f),
    "a + two of bcd − two of efg": lambda a, b, c, d, e, f, g: (
        a + 1.0 * (b.int() + c + d >= 2) - 1.0 * (e.int() + f + g >= 2)
    ),
    "ab(1 − c)(1 − d) + e": lambda a, b, c, d, e: 1.0 * (a & b & ~c & ~d) + e,
}


class Planted(Game):
    """A function of a few features at random places. Every feature adds a little of its own."""

    def __init__(self, function: Callable[..., Tensor], n: int, seed: int) -> None:
        chance, self.n_features, self.shape = random.Random(seed), n, (1,)
        self.members = chance.sample(range(n), len(inspect.signature(function).parameters))
        self._function, self._own = (
            function,
            torch.tensor([chance.gauss(0, 0.01) for _ in range(n)]),
        )

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        joint = self._function(*coalitions[:, self.members].T)
        return (joint + coalitions.float() @ self._own - 10)[:, None]


def roles(name: str, n: int, seed: int) -> dict[str, object]:
    function, initials = ROLES[name]
    game, names = Planted(function, n, seed), list(map(str, range(n)))
    text = {"texts": names, "spans": torch.zeros(n, 3), "answer_spans": [(0, 1)]}
    answer = Answer(**text, question="?", answer="y", scale="log")
    settings = Settings(preferences=_PREFERENCES, direction="auto", pairs=True, seed=seed)
    found = estimate_with_roles(game, settings, names, answer)
    expected = dict(zip(game.members, initials, strict=True))
    right = all(role[0] == expected.get(i, "u") for i, role in enumerate(found.roles[0]))
    return {"game": name, "sources": n, "right": right, "prompts": found.n_evaluations}


def screen(name: str, n: int, seed: int) -> dict[str, object]:
    game = Planted(TEAMS[name], n, seed)
    found = estimate(game, Settings(screen=8, rule="shapley", n_samples=1, seed=seed))
    kept = not set(game.members) & set(found.screened_out)
    return {"game": name, "features": n, "all kept": kept, "evaluations": found.n_evaluations}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 120], metavar=("FROM", "TO"))
    seeds = range(*parser.parse_args().seeds)
    torch.set_num_threads(1)
    sizes = [*range(7, 13), 13, 40]
    table = pd.DataFrame([roles(name, n, s) for name in ROLES for n in sizes for s in seeds])
    show("Roles", table.pivot_table(["right", "prompts"], "game", "sources"))
    table = pd.DataFrame([screen(name, n, s) for name in TEAMS for n in (13, 100) for s in seeds])
    show("A screen of 8", table.pivot_table(["all kept", "evaluations"], "game", "features"))
    for checks in (0, 2, 6, 12):
        with mock.patch.object(_screen, "RANDOM_CHECKS", checks):
            table = pd.DataFrame([screen(name, 13, s) for name in list(TEAMS)[-2:] for s in seeds])
        show(f"With {checks} random checks", table.groupby("game").mean())
