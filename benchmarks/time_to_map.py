"""The time to a map as good as the paper's 30 walks, for each mix of stride, walks and sampler.

    python benchmarks/time_to_map.py DATA {tune,resnet18,resnet50}

Times are CPU seconds on one thread. The paper's procedure is timed on one walk of each photograph
and scaled to 30.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from captum_api import AggregatedPositiveInteractions, fast_copy, metrics
from photographs import list_photographs, load_resnet
from reference_maps import PAPER_WALKS, SETTINGS, Reference
from saved_results import remember, show, timed

# Model, photographs and mixes of (stride, walks, sampler). Tuning has photographs of its own.
PLANS = {
    "tune": (
        "resnet18",
        [10, 24],
        [
            *[(s, k, "latin") for s, k in [(3, 2), (5, 4), (7, 6), (10, 8)]],
            *[(s, k, "latin") for s, k in [(3, 4), (5, 6), (10, 12), (20, 28), (34, 56)]],
            *[(s, k, "latin") for s, k in [(1, 4), (3, 10), (5, 18), (10, 38), (20, 84)]],
            (5, 18, "iid"),
        ],
    ),
    "resnet18": (
        "resnet18",
        [1, 9, 17],
        [(s, k, "latin") for s, k in [(1, 4), (1, 6), (5, 4), (5, 8), (5, 18)]],
    ),
    "resnet50": ("resnet50", [9], [(s, k, "latin") for s, k in [(20, 8), (20, 16)]]),
}


def paper_walk(model: nn.Module, reference: Reference, steps: int) -> None:
    """A walk as the authors' code runs it: 60 prefixes a batch, with the weights' gradients."""
    rank = torch.randperm(reference.n)
    for sizes in torch.arange(steps).split(60):
        images = (reference.image * (rank < sizes[:, None])[:, reference.mask[0]]).requires_grad_()
        model(images)[:, reference.target].sum().backward()
    model.zero_grad()


def quality(values: Tensor, reference: Reference, fast: nn.Module) -> dict[str, float]:
    long_run = reference.long_run()
    ranks = torch.stack([values, long_run]).argsort(1).argsort(1).double()
    curve = metrics.insertion(
        lambda images: fast(images).softmax(1),
        reference.image,
        values[reference.mask].expand_as(reference.image),
        target=reference.target,
        feature_mask=reference.mask,
    )
    return {
        "rank correlation": ranks.corrcoef()[0, 1].item(),
        "relative error": ((values - long_run).norm() / long_run.norm()).item(),
        "insertion area": curve.outputs.mean().item(),
    }


def measure_paper(reference: Reference, fast: nn.Module) -> dict[str, float]:
    paper_walk(reference.model, reference, steps=2)
    _, seconds = timed(lambda: paper_walk(reference.model, reference, reference.n))
    return {
        "evaluations": PAPER_WALKS * reference.n,
        "seconds": PAPER_WALKS * seconds,
        **quality(reference.paper_run(), reference, fast),
    }


def measure_mix(reference: Reference, fast: nn.Module, mix: tuple) -> dict[str, float]:
    explanation, seconds = timed(
        lambda: AggregatedPositiveInteractions(fast).explain(
            reference.image,
            target=reference.target,
            feature_mask=reference.mask,
            **dict(zip(("stride", "n_samples", "sampler"), mix, strict=True)),
            seed=0,
        )
    )
    return {
        "evaluations": explanation.n_evaluations,
        "seconds": seconds,
        **quality(explanation.values[0], reference, fast),
    }


def report(plan: str, data: Path) -> None:
    name, photographs, mixes = PLANS[plan]
    model, rows = load_resnet(name), {}
    for index in photographs:
        reference = Reference(SETTINGS[name], model, list_photographs(data)[index])
        fast = fast_copy(model, reference.image)
        jobs = {
            "stride {}, {} {} walks".format(*mix): partial(measure_mix, reference, fast, mix)
            for mix in mixes
        }
        if plan != "tune":
            jobs["paper"] = partial(measure_paper, reference, fast)
        for label, job in jobs.items():
            rows[label, index] = remember(f"time-to-map-{plan}", f"{index}: {label}", job)
    table = pd.DataFrame(rows).T
    show("By photograph", table.sort_index())
    means = table.groupby(level=0, sort=False).mean()
    if plan != "tune":
        means["times faster"] = means["seconds"]["paper"] / means["seconds"]
    show("Means", means)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("plan", choices=PLANS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    report(args.plan, args.data)
