"""Speed and memory, each beside its peer in the same run.

    python -m benchmarks.speed.run DATA [SECTION ...]

Times are CPU seconds on one thread. Results are saved as they come; delete benchmarks/results to
measure again.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
import timm
import torch
from captum.attr import ShapleyValueSampling
from torch import Tensor, nn

from benchmarks.shared.photographs import list_photographs, load_resnet
from benchmarks.shared.saved_results import remember, show, timed
from benchmarks.speed import scaling, time_to_map
from benchmarks.speed.reference_maps import SETTINGS, Reference
from captum_api import InteractionShapleySampling, fast_copy
from captum_api.acceleration import has_fast_bfloat16

IN_A_ROW = 5


def against_captum(width: int, batch: int, repeats: int) -> dict[str, float]:
    torch.manual_seed(0)
    layers = [nn.Linear(30, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    model, x = nn.Sequential(*layers, nn.Linear(width, 2)).eval(), torch.randn(batch, 30)
    ours = partial(InteractionShapleySampling(model).attribute, target=1)
    captum = partial(ShapleyValueSampling(model).attribute, x, target=1)
    methods = {size: partial(captum, perturbations_per_eval=size) for size in (1, 5, 10, 15, 30)}
    methods["ours"] = partial(ours, x)
    # The methods take turns, each with a few calls in a row, as in a loop over examples.
    calls = {name: [] for name in methods}
    for _ in range(repeats):
        for name, run in methods.items():
            calls[name] += [timed(run) for _ in range(IN_A_ROW)]
    seconds = {name: statistics.median(s for _, s in calls[name]) for name in methods}
    first = {name: statistics.median(s for _, s in calls[name][::IN_A_ROW]) for name in methods}
    best = min(set(methods) - {"ours"}, key=seconds.get)
    truth = ours(x[:1], n_samples=2000)[0]

    def error(name: object) -> float:
        found = torch.stack([values[0] for values, _ in calls[name]])
        return ((found - truth).square().mean() / truth.square().mean()).sqrt().item()

    return {
        "Captum ms": 1000 * seconds[best],
        "its best batch": best,
        "our ms": 1000 * seconds["ours"],
        "times faster": seconds[best] / seconds["ours"],
        "on a first call": first[best] / first["ours"],
        "Captum error": error(best),
        "our error": error("ours"),
    }


def tabular(_: Path) -> None:
    rows = {
        f"30-{w}-{w}-2, batch {b}": partial(against_captum, w, b, repeats)
        for w, b, repeats in [(64, 1, 21), (2048, 1, 1), (64, 32, 5)]
    }
    found = {name: remember("tabular", name, job) for name, job in rows.items()}
    show("InteractionShapleySampling and ShapleyValueSampling, 25 walks", pd.DataFrame(found).T)


def input_gradient(model: nn.Module, reference: Reference, size: int) -> Tensor:
    images = reference.image.repeat(size, 1, 1, 1).requires_grad_()
    return torch.autograd.grad(model(images)[:, reference.target].sum(), images)[0]


def gradient_times(reference: Reference, sizes: list[int], compiles: bool) -> dict[str, float]:
    """Milliseconds for one gradient, as each step of the tuned path is added."""
    model, usual = reference.model, sizes[len(sizes) // 2]
    fast = fast_copy(model, reference.image)
    on_inputs = partial(input_gradient, reference=reference)
    runs = {
        "the paper's .backward(), batch 60": (
            60,
            partial(time_to_map.paper_walk, model, reference, 60),
        ),
        f"gradient for the inputs alone, batch {usual}": (
            usual,
            partial(on_inputs, model, size=usual),
        ),
        **{
            f"fast_copy, batch {size}": (size, partial(on_inputs, fast, size=size))
            for size in sizes
        },
    }
    if compiles:
        half = fast_copy(model, reference.image, dtype=torch.bfloat16)
        size = usual if has_fast_bfloat16(torch.device("cpu")) else 1
        runs[f"fast_copy in bfloat16, batch {size}"] = (size, partial(on_inputs, half, size=size))
        compiled = partial(on_inputs, torch.compile(fast), size=usual)
        runs[f"fast_copy and torch.compile, batch {usual}"] = (usual, compiled)
    rounds = [{name: timed(run)[1] / size for name, (size, run) in runs.items()} for _ in range(3)]
    return {name: 1000 * min(r[name] for r in rounds) for name in runs}


def gradients(data: Path) -> None:
    name = "resnet18"
    reference = Reference(SETTINGS[name], load_resnet(name), list_photographs(data)[10])
    found = remember("gradients", name, lambda: gradient_times(reference, [1, 4, 19, 32, 60], True))
    show("Milliseconds for one gradient: ResNet-18, 160 px", pd.Series(found).to_frame("ms"))


def rewrite_gains(name: str, size: int, batch: int) -> dict[str, float]:
    """How much longer a gradient takes when `fast_copy` leaves out one rewrite."""
    model, images = timm.create_model(name).eval(), torch.randn(batch, 3, size, size)
    copies = {"none": fast_copy(model, images[:1]), "all": model.requires_grad_(False)}
    for rewrite in ("fold_batch_norms", "_use_channels_last", "speed_up_convolutions"):
        with mock.patch(f"captum_api.acceleration._copy.{rewrite}"):
            copies[rewrite] = fast_copy(model, images[:1])

    def gradient(copy: nn.Module) -> None:
        torch.autograd.grad(copy(images.requires_grad_())[:, 0].sum(), images)

    rounds = [{key: timed(gradient, copy)[1] for key, copy in copies.items()} for _ in range(7)]
    best = pd.DataFrame(rounds).min()
    return (best / best["none"]).to_dict()


def rewrites(_: Path) -> None:
    cases = [("resnet18", 160, 19), ("resnet50", 224, 4)]
    found = {c[0]: remember("rewrites", c[0], partial(rewrite_gains, *c)) for c in cases}
    show("Time of a gradient, by the rewrite that is left out", pd.DataFrame(found))


SECTIONS = {
    "tabular": tabular,
    "gradients": gradients,
    "rewrites": rewrites,
    "resnet18": partial(time_to_map.report, "resnet18"),
    "resnet50": partial(time_to_map.report, "resnet50"),
    "memory": scaling.resnet50_memory,
    "scaling": scaling.tenfold,
    "ranks": scaling.two_ranks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with images/*.JPEG")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; the default is all")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for section in args.sections or SECTIONS:
        SECTIONS[section](args.data)
