"""What the search for backups finds, what it costs, and what an executor gains.

python -m benchmarks.evidence.backups
"""

import argparse
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from benchmarks.shared.saved_results import show
from captum_api import (
    AggregatedPositiveInteractions,
    Backup,
    InteractionShapleySampling,
    explain_game,
)

Model = Callable[[Tensor], Tensor]
RULES = {"API": AggregatedPositiveInteractions, "Shapley": InteractionShapleySampling}
N = 60
# How a group's copies, (rows, copies), give its fact.
COPIES = {
    "equal": lambda x: x.amax(1),
    "unequal": lambda x: (x * torch.linspace(1, 0.7, x.shape[1])).amax(1),
    "each 90% sure": lambda x: 1 - (1 - 0.9 * x).prod(1),
}


def holds(model: Model, n: int, backup: Backup) -> bool:
    """The definition, by passes of its own. Some games meet a bound exactly, but for rounding."""

    def cost(removed: set[int]) -> float:
        rows = torch.tensor([[True] * n, [False] * n, [i not in removed for i in range(n)]])
        full, empty, value = model(rows.double()).tolist()
        return (full - value) / (full - empty)

    def loss(cover: set[int]) -> float:
        return cost(cover | {backup.feature}) - cost(cover)

    cover = set(backup.cover)
    return (
        loss(cover) + 1e-6 >= max(0.1, 2 * loss(set()))
        and -0.1 <= cost(cover) <= max(0.1, loss(cover))
        and all(loss(cover - {j}) <= 0.9 * loss(cover) for j in cover)
    )


def planted(copies: str, rule: str, seed: int) -> dict[str, object]:
    """Three groups and a needed feature, beside small ones. With an odd seed the output falls."""
    chance = random.Random(seed)
    order = chance.sample(range(N), N)
    groups = [[order.pop() for _ in range(chance.randint(2, 5))] for _ in range(3)]
    needed, small = order.pop(), torch.tensor([chance.uniform(-0.01, 0.02) for _ in order])

    def model(x: Tensor) -> Tensor:
        facts = torch.stack([COPIES[copies](x[:, group]) for group in groups]).prod(0)
        return (facts * x[:, needed] + x[:, order] @ small.to(x)) * (-1) ** seed

    explain = partial(RULES[rule](model).explain, torch.ones(1, N), seed=seed)
    found = explain(backups=True)
    return {
        "copies": copies,
        "rule": rule,
        "all groups whole": found.backup_groups[0] == sorted(map(sorted, groups)),
        "false": sum(not holds(model, N, backup) for backup in found.backups[0]),
        "further evaluations / n": (found.n_evaluations - explain().n_evaluations) / N,
    }


def network(n: int, gain: float, seed: int) -> dict[str, object]:
    """A random network, whose table says which features are backups. A high gain saturates it."""
    generator = torch.Generator().manual_seed(seed)
    first, second = (torch.randn(*shape, generator=generator) for shape in [(n, 4), (4,)])

    def model(x: Tensor) -> Tensor:
        return torch.tanh(gain * x @ first.clamp(min=0).to(x)) @ second.abs().to(x)

    explain = partial(RULES["API"](model).explain, torch.ones(1, n).double(), seed=seed)
    exact = explain(estimator="exact", backups=True).backups[0]
    plain, found = (explain(estimator="difference", n_samples=2, backups=b) for b in (False, True))
    listed = {backup.feature for backup in found.backups[0]}
    small = {backup.feature for backup in exact if len(backup.cover) <= 2}
    return {
        "gain": gain,
        "exist": len(exact),
        "found": len(listed),
        "exist, with a cover of 1 or 2": len(small),
        "found of those": len(small & listed),
        "false": sum(not holds(model, n, backup) for backup in found.backups[0]),
        "further evaluations / n": (found.n_evaluations - plain.n_evaluations) / n,
    }


def threads(n: int, pause: float, **options: object) -> dict[str, object]:
    """A call that sleeps is timed by the clock on the wall."""

    def value(players: list[int]) -> float:
        time.sleep(pause)
        return (0 in players or 1 in players) * (2 in players) + len(players) / 100

    results, seconds = [], []
    with ThreadPoolExecutor(8) as pool:
        for executor in (None, pool):
            start = time.perf_counter()
            results.append(explain_game(value, range(n), executor=executor, seed=0, **options))
            seconds.append(time.perf_counter() - start)
    return {"players": n, "options": options, "calls": results[0].n_evaluations} | {
        "speed-up": seconds[0] / seconds[1],
        "same values": torch.equal(results[0].values, results[1].values),
    }


def report_planted(seeds: range) -> None:
    runs = [planted(copies, rule, seed) for copies in COPIES for rule in RULES for seed in seeds]
    summary = {
        "all groups whole": "mean",
        "false": "sum",
        "further evaluations / n": ["mean", "max"],
    }
    show(f"Planted groups, {seeds}", pd.DataFrame(runs).groupby(["copies", "rule"]).agg(summary))


def report_networks(seeds: range) -> None:
    runs = [network(12, gain, seed) for gain in (0.5, 1.5, 4) for seed in seeds]
    show(f"Networks of 12 features, means of {seeds}", pd.DataFrame(runs).groupby("gain").mean())


def report_threads(_: range) -> None:
    cases = [(8, {}), (16, {}), (16, {"backups": True})]
    show("8 threads", pd.DataFrame([threads(n, 0.05, **options) for n, options in cases]))


if __name__ == "__main__":
    studies = {"planted": report_planted, "networks": report_networks, "threads": report_threads}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--seeds", type=int, nargs=2, default=[100, 140], metavar=("FROM", "TO"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.studies:
        studies[name](range(*args.seeds))
