"""Two objects of one class side by side: how much of a DETR box's credit lies on its own?

    python -m benchmarks.class_maps.boxes DATA

Each picture joins two of ImageNet's dogs or two of its birds. An object's place is the box that
DETR is surest of in that half, and the score is that box's logit for the class.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pandas as pd
import pytorch_grad_cam
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from benchmarks.class_maps.scoring import SIZE, crop
from benchmarks.shared.saved_results import remember, show
from captum_api import vision
from captum_api.visualization import heat_map

NAME, SURE = "facebook/detr-resnet-50", 0.7
# The beginnings of ImageNet's ids.
KINDS = {
    "dog": ("n0208", "n0209", "n0210", "n0211"),
    "bird": ("n015", "n0162", "n018", "n0200", "n0201"),
}


@cache
def detector() -> tuple[nn.Module, Callable]:
    model = AutoModelForObjectDetection.from_pretrained(NAME).eval()
    return model, AutoImageProcessor.from_pretrained(NAME, do_resize=False)


def pairs(data: Path, kind: str) -> list[tuple[Path, Path]]:
    paths = sorted((data / "more_images").glob("*.JPEG"))
    paths = [path for path in paths if path.name.startswith(KINDS[kind])]
    return list(zip(paths[::2], paths[1::2], strict=False))


def inside(box: Tensor) -> Tensor:
    """The pixels of a box, given as its centre and size in shares of the picture."""
    x, y, width, height = box.tolist()
    rows, columns = ((torch.arange(side) + 0.5) / side for side in (SIZE, 2 * SIZE))
    return ((rows - y).abs() < height / 2)[:, None] & ((columns - x).abs() < width / 2)


def grad_cam(inputs: Tensor, box: int, label: int) -> Tensor:
    model = detector()[0]
    scored = vision.prepare_image(model, inputs, torch.clone, score=logit(box, label)).forward
    layer = next(one for name, one in model.named_modules() if name.endswith("layer4"))
    with pytorch_grad_cam.GradCAM(scored, [layer]) as method:
        return torch.from_numpy(method(inputs, [torch.sum])[0])


def logit(box: int, label: int) -> Callable:
    return lambda output: output.logits[:, box, label]


def measure(paths: tuple[Path, Path], kind: str) -> list[dict]:
    model, processor = detector()
    picture, label = Image.new("RGB", (2 * SIZE, SIZE)), model.config.label2id[kind]
    for half, path in enumerate(paths):
        picture.paste(crop(path), (half * SIZE, 0))
    inputs = processor(picture, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        output = model(inputs)
    sureness, is_right = output.logits[0].softmax(1)[:, label], output.pred_boxes[0, :, 0] > 0.5
    best = [(sureness * (is_right == half)).max(0) for half in (0, 1)]
    if min(one.values for one in best) < SURE:
        return []
    rows, boxes = [], [int(one.indices) for one in best]
    for box, other in (boxes, boxes[::-1]):
        own, others = (inside(output.pred_boxes[0, one]) for one in (box, other))
        ours = vision.class_map(model, picture, processor, score=logit(box, label), grid=(14, 28))
        maps = {"Class map": heat_map(ours, smooth=False), "Grad-CAM": grad_cam(inputs, box, label)}
        for name, heat in (maps | {"an even map": torch.ones(own.shape)}).items():
            credit = heat.clamp(min=0) / heat.clamp(min=0).sum()
            shares = {"own box": credit[own].sum(), "other box": credit[others & ~own].sum()}
            rows.append({"map": name} | {key: float(share) for key, share in shares.items()})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, default=3, help="pairs of each kind")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = [
        row
        for kind in KINDS
        for pair in pairs(args.data, kind)[: args.cases]
        for row in remember("class-maps-boxes", pair[0].stem, partial(measure, pair, kind))
    ]
    table = pd.DataFrame(rows).groupby("map", sort=False)
    show("Share of a box's positive credit", table.agg(["mean", "sem", "min", "count"]))


if __name__ == "__main__":
    main()
