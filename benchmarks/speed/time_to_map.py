"""The time to a map as good as the paper's 30 walks, for each mix of the estimator's settings.

    python -m benchmarks.speed.time_to_map DATA {tune,resnet18,resnet50}

Times are CPU seconds on one thread. The paper's procedure is timed on one walk of each photograph
and scaled to 30. Mixes in bfloat16 run only on a processor that has it.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.shared.photographs import list_photographs, load_resnet
from benchmarks.shared.saved_results import remember, show, timed
from benchmarks.speed.reference_maps import PAPER_WALKS, SETTINGS, Reference
from captum_api import fast_copy, metrics
from captum_api.acceleration import has_fast_bfloat16
from captum_api.vision import explain_image


class Mix(NamedTuple):
    stride: int
    walks: int
    precision: str = "float32"
    estimator: str = "gradient"

    def __str__(self) -> str:
        return f"{self.estimator}, stride {self.stride}, {self.walks} walks, {self.precision}"


class Plan(NamedTuple):
    model: str
    photographs: list[int]
    seeds: int
    mixes: list[Mix]


STEADY = "steady_gradient"
# Tuning has photographs of its own.
PLANS = {
    "tune": Plan(
        "resnet18",
        photographs=[10, 24],
        seeds=1,
        mixes=[Mix(1, 4), Mix(3, 10), Mix(5, 18), Mix(10, 38), Mix(20, 84)],
    ),
    "resnet18": Plan(
        "resnet18",
        photographs=[1, 9, 17],
        seeds=2,
        mixes=[
            Mix(5, 8, "bfloat16"),
            Mix(5, 18, "bfloat16"),
            Mix(5, 8, "bfloat16", STEADY),
            Mix(7, 10, "bfloat16", STEADY),
            Mix(7, 16, "bfloat16", STEADY),
            Mix(5, 8, "float32", STEADY),
        ],
    ),
    "resnet50": Plan(
        "resnet50", photographs=[9], seeds=1, mixes=[Mix(1, 4), Mix(5, 12), Mix(20, 8)]
    ),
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


def measure_mix(reference: Reference, fast: nn.Module, mix: Mix, seed: int) -> dict[str, float]:
    """The map from slopes alone, by the path of ``captum-api image --estimator gradient``."""
    half = None
    if mix.precision == "bfloat16":
        half = fast_copy(fast, reference.image, dtype=torch.bfloat16)
    game = {"target": reference.target, "feature_mask": reference.mask}
    explanation, seconds = timed(
        explain_image,
        fast,
        reference.image[0],
        lambda image: image,
        **game,
        estimator=mix.estimator,
        shapley_samples=0,
        gradient_model=half,
        stride=mix.stride,
        n_samples=mix.walks,
        seed=seed,
    )
    return {
        "evaluations": explanation.n_evaluations,
        "seconds": seconds,
        **quality(explanation.values[0], reference, fast),
    }


def report(plan: str, data: Path) -> None:
    name, photographs, seeds, chosen = PLANS[plan]
    if not has_fast_bfloat16(torch.device("cpu")):
        chosen = [mix for mix in chosen if mix.precision == "float32"]
    model, rows = load_resnet(name), {}
    for index in photographs:
        reference = Reference(SETTINGS[name], model, list_photographs(data)[index])
        fast = fast_copy(model, reference.image)
        for seed in range(seeds):
            jobs = {str(mix): partial(measure_mix, reference, fast, mix, seed) for mix in chosen}
            if plan != "tune":  # The paper's map has one seed, but is timed beside each of ours.
                jobs["paper"] = partial(measure_paper, reference, fast)
            for label, job in jobs.items():
                key = f"{index}: {label}, seed {seed}"
                rows[label, index, seed] = remember(f"time-to-map-{plan}", key, job)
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
