"""The classifiers and photographs that the image benchmarks share."""

from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_resnet(name: str) -> nn.Module:
    return timm.create_model(f"hf_hub:timm/{name}.a1_in1k", pretrained=True).eval()


def list_photographs(data: Path) -> list[Path]:
    paths = sorted((data / "images").glob("*.JPEG"))
    if not paths:
        raise SystemExit(f"{data / 'images'} holds no .JPEG file.")
    return paths


def load_photograph(path: Path, size: int) -> Tensor:
    return normalised_crop(Image.open(path), size)


def normalised_crop(photograph: Image.Image, size: int) -> Tensor:
    """The normalised centre crop, of shape (1, 3, size, size)."""
    preprocess = transforms.Compose(
        [
            transforms.Resize(size * 8 // 7),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    return preprocess(photograph.convert("RGB"))[None]


@torch.no_grad()
def predicted_class(model: nn.Module, image: Tensor) -> int:
    return int(model(image).argmax())
