"""The paper's setting on a GPU: ResNet-50, 224 px, 20 × 20 patches, beside the paper's procedure.

    python -m benchmarks.speed.gpu

It explains scikit-image's cat, and needs no other data. Without a model hub, --random-weights
gives valid times; the correlations then say little.
"""

import argparse
import time

import pandas as pd
import timm
import torch
from PIL import Image
from skimage.data import chelsea

from benchmarks.shared.photographs import load_resnet, normalised_crop, predicted_class
from benchmarks.shared.saved_results import show
from captum_api import AggregatedPositiveInteractions, fast_copy, masks

# (stride, walks)
MIXES = [(1, 8), (10, 16), (20, 24), (20, 48), (40, 48)]


def wall_clock(function, device: torch.device):
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    result = function()
    wait()
    return result, time.perf_counter() - start


def main(args: argparse.Namespace) -> None:
    device = torch.device(args.device)
    model = timm.create_model("resnet50") if args.random_weights else load_resnet("resnet50")
    model = model.eval().to(device)
    image = normalised_crop(Image.fromarray(chelsea()), args.size).to(device)
    target, mask = predicted_class(model, image), masks.patch_mask(image, (args.grid, args.grid))
    copies = {"float32": fast_copy(model, image)}
    if device.type == "cuda":
        copies["bfloat16"] = fast_copy(model, image, dtype=torch.bfloat16)

    def explain(precision: str = "float32", **options):
        method = AggregatedPositiveInteractions(copies[precision])
        return method.explain(image, 0, target, None, mask, estimator="gradient", **options).values[
            0
        ]

    def paper_walk() -> None:
        rank = torch.randperm(args.grid**2, device=device)
        for sizes in torch.arange(args.grid**2, device=device).split(60):
            images = (image * (rank < sizes[:, None])[:, mask[0]]).requires_grad_()
            model(images)[:, target].sum().backward()

    long_run = explain(n_samples=args.long_walks, seed=1)

    def correlation(values) -> float:
        return torch.stack([values, long_run]).argsort(1).argsort(1).float().corrcoef()[0, 1].item()

    paper_walk()
    paper_map = explain(n_samples=30, sampler="iid", seed=2)
    rows = {"paper, 30 walks": (30 * wall_clock(paper_walk, device)[1], correlation(paper_map))}
    for precision in copies:
        for stride, walks in MIXES:

            def run(precision=precision, stride=stride, walks=walks):
                return explain(precision, stride=stride, n_samples=walks, seed=0)

            run()
            values, seconds = wall_clock(run, device)
            rows[f"{precision}, stride {stride}, {walks} walks"] = (seconds, correlation(values))
    table = pd.DataFrame(rows, index=["seconds", "rank correlation with the long run"]).T
    table["times faster"] = table["seconds"].iloc[0] / table["seconds"]
    show(torch.cuda.get_device_name(device) if device.type == "cuda" else str(device), table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--grid", type=int, default=20)
    parser.add_argument("--long-walks", type=int, default=64)
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("no CUDA device is available")
    main(arguments)
