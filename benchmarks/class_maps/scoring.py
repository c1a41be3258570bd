"""The models of the class map benchmarks, and the score that they give a map."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import transforms

from benchmarks.shared.photographs import MEAN, STD, load_resnet
from captum_api.acceleration import fast_copy, has_fast_bfloat16
from captum_api.vision._preprocessing import named_baseline

MODELS = ("resnet18", "resnet50", "vit")
SIZE, GRID, STEPS = 224, 14, 10
BASELINES = ("zero", "blur")


@dataclass
class Classifier:
    name: str

    @cached_property
    def model(self) -> nn.Module:
        if self.name != "vit":
            return load_resnet(self.name)
        from transformers import ViTForImageClassification

        return ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()

    @cached_property
    def judge(self) -> Callable[[Tensor], Any]:
        """The model that traces the curves, in bfloat16 where the processor has it."""
        dtype = torch.bfloat16 if has_fast_bfloat16(torch.device("cpu")) else torch.float32
        if self.name != "vit":
            return fast_copy(self.model, torch.randn(1, 3, SIZE, SIZE), dtype=dtype)
        # On noise it differs too much for `fast_copy`, but not on photographs.
        copy = deepcopy(self.model).to(dtype)
        return lambda images: copy(images.to(dtype)).logits.float()

    @property
    def blocks(self) -> nn.ModuleList:
        """The transformer's blocks, whose name depends on the version of transformers."""
        return next(m for m in self.model.modules() if isinstance(m, nn.ModuleList))

    @property
    def preprocess(self) -> Callable[[Image.Image], Tensor]:
        """Of a picture from `crop`."""
        mean, std = ([0.5] * 3, [0.5] * 3) if self.name == "vit" else (MEAN, STD)
        return transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])

    @torch.no_grad()
    def probabilities(self, images: Tensor) -> Tensor:
        return self.judge(images).softmax(1)


def spread(paths: list[Path]) -> list[Path]:
    """In an order whose beginning is spread over the list, for runs with few cases."""
    return [path for start in (0, 2, 1, 3) for path in paths[start::4]]


def crop(path: Path) -> Image.Image:
    resized = transforms.Resize(SIZE * 8 // 7)(Image.open(path).convert("RGB"))
    return transforms.CenterCrop(SIZE)(resized)


def to_patches(heat: Tensor) -> Tensor:
    """The means of a map of shape (SIZE, SIZE) within the patches, row by row."""
    return F.adaptive_avg_pool2d(heat[None].float(), GRID).flatten()


def area_gaps(classifier: Classifier, image: Tensor, target: int, values: Tensor) -> dict:
    """Insertion area minus deletion area, in probability, under each baseline.

    The ends of the two curves cancel under the trapezoid rule, so they are not evaluated. A fixed
    shuffle breaks ties. `coarse` is the mean of the two from every second step.
    """
    shuffle = torch.randperm(GRID**2, generator=torch.Generator().manual_seed(0))
    ranks = shuffle[values[shuffle].argsort(descending=True, stable=True)].argsort()
    counts = (torch.arange(1, STEPS) * GRID**2 / STEPS).round()
    top = (ranks < counts[:, None]).view(-1, 1, GRID, GRID)
    top = F.interpolate(top.float(), SIZE).bool()
    gaps = {"coarse": 0.0}
    for name in BASELINES:
        baseline = named_baseline(name, image, image)
        inserted, deleted = (
            classifier.probabilities(torch.where(present, image, baseline))[:, target]
            for present in (top, ~top)
        )
        gaps[name] = float((inserted - deleted).sum() / STEPS)
        gaps["coarse"] += float((inserted - deleted)[1::2].sum() / STEPS)
    return gaps
