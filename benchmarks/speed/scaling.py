"""Time and peak memory as a job grows, and as ranks are added. Run through run.py."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import torch.distributed as dist
from torch import nn

from benchmarks.shared.photographs import list_photographs, load_photograph, load_resnet
from benchmarks.shared.saved_results import remember, show, timed
from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling, fast_copy, masks


def in_fresh_processes(*jobs):
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def measure(explain) -> dict[str, float]:
    explanation, seconds = timed(explain)
    return {
        "evaluations": explanation.n_evaluations * len(explanation.values),
        "seconds": seconds,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def photograph_job(data: Path, model: str, size: int, grid: int, **options):
    torch.set_num_threads(1)
    image = load_photograph(list_photographs(data)[9], size)
    method = AggregatedPositiveInteractions(fast_copy(load_resnet(model), image))
    mask = masks.patch_mask(image, (grid, grid))
    options |= {"estimator": "gradient", "seed": 0}
    return partial(method.explain, image, target=271, feature_mask=mask, **options)


def _resnet50(data: Path, stride: int, walks: int) -> dict[str, float]:
    return measure(photograph_job(data, "resnet50", 224, 20, stride=stride, n_samples=walks))


def resnet50_memory(data: Path) -> None:
    mixes = [(20, 1), (20, 10), (1, 1), (1, 10)]
    jobs = {f"stride {s}, {k} walk(s)": partial(_resnet50, data, s, k) for s, k in mixes}
    rows = {name: _saved("memory", name, job) for name, job in jobs.items()}
    show("ResNet-50, 224 px, 20 × 20 patches", pd.DataFrame(rows).T)


def _saved(file: str, name: str, job) -> dict[str, float]:
    return remember(file, name, lambda: in_fresh_processes(job)[0])


def _network(cls, estimator: str, features: int, walks: int, examples: int) -> dict[str, float]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = [nn.Linear(2000, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)]
    explain = partial(cls(nn.Sequential(*layers).eval()).explain, estimator=estimator)
    x, mask = torch.randn(examples, 2000), torch.arange(2000) % features
    explain(x[:1], feature_mask=mask % 4)
    return measure(partial(explain, x, feature_mask=mask, n_samples=walks))


def tenfold(_: Path) -> None:
    rows = {}
    for cls, estimator, features in [
        (AggregatedPositiveInteractions, "gradient", 100),
        (AggregatedPositiveInteractions, "difference", 12),
        (InteractionShapleySampling, "difference", 100),
    ]:
        label, base = (
            f"{cls.__name__}, {estimator}",
            {"features": features, "walks": 24, "examples": 2},
        )
        job = partial(_network, cls, estimator)
        first = pd.Series(_saved("scaling", label, partial(job, **base)))
        for grown, size in base.items():
            found = _saved(
                "scaling", f"{label}, {grown}", partial(job, **base | {grown: 10 * size})
            )
            rows[label, grown] = pd.Series(found) / first
    show("Ratios with ten times the features, walks or examples", pd.DataFrame(rows).T)


def _rank(data: Path, folder: str, walks: int, ranks: int, rank: int) -> float:
    explain = photograph_job(data, "resnet18", 160, 10, n_samples=walks)
    dist.init_process_group("gloo", f"file://{folder}/{ranks}", rank=rank, world_size=ranks)
    dist.barrier()
    start = time.perf_counter()
    explain(process_group=dist.group.WORLD)
    seconds = time.perf_counter() - start
    dist.destroy_process_group()
    return seconds


def _one_and_two_ranks(data: Path, walks: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        job = partial(_rank, data, folder, walks)
        return [max(in_fresh_processes(*(partial(job, n, r) for r in range(n)))) for n in (1, 2)]


def two_ranks(data: Path) -> None:
    """This one reads the wall clock, so it needs two idle cores."""
    for walks, repeats in [(6, 5), (24, 3)]:
        job = partial(_one_and_two_ranks, data, walks)
        runs = [remember("ranks", f"{walks} walks, run {i}", job) for i in range(repeats)]
        table = pd.DataFrame(runs, columns=["one rank", "two ranks"])
        table["times as fast"] = table["one rank"] / table["two ranks"]
        show(f"Seconds for {walks} walks on ResNet-18", table.agg(["min", "median", "max"]))
