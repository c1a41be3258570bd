"""Class maps of small random models of many families: right, refused or wrong.

    python -m benchmarks.class_maps.families                 # or some names, as timm:nest_tiny

A random model knows no class, so one is planted. The image is a faint texture with a cue, a
square of noise, and the baseline is the texture alone. The model's score is its output along the
direction in which the cue moves it. So the cue is the whole cause. A map marks it if its strongest
patch lies on the cue or beside it, at each of two places that a transposed or flipped map misses.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import pandas as pd
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from benchmarks.shared.saved_results import remember, show
from captum_api.masks import patch_mask
from captum_api.vision import ClassMap

GRID, CUE, PLACES = 8, 2, ((1, 5), (5, 2))  # In patches.
CLASSES = 32

ONE_EACH = {"depths": (1, 1, 1, 1)}
VIT = {"img_size": 128, "embed_dim": 48, "depth": 4, "num_heads": 2}
# Each name has the side of its image, and the arguments that shrink it.
TIMM: dict[str, tuple[int, dict]] = {
    "resnet10t": (128, {}),
    "regnety_002": (128, {}),
    "mobilenetv3_small_050": (128, {}),
    "test_efficientnet_gn": (128, {}),
    "test_nfnet": (128, {}),
    "convnextv2_atto": (128, ONE_EACH),
    "hrnet_w18_small": (128, {}),
    "vit_tiny_patch16_224": (128, VIT),
    "vit_small_patch14_reg4_dinov2": (112, VIT | {"img_size": 112}),
    "vit_base_patch16_siglip_224": (128, VIT),
    "deit_tiny_distilled_patch16_224": (128, VIT),
    "beit_base_patch16_224": (128, VIT),
    "eva02_tiny_patch14_224": (112, VIT | {"img_size": 112}),
    "cait_xxs24_224": (128, VIT),
    "xcit_nano_12_p16_224": (128, {"depth": 3}),
    "convit_tiny": (128, {"img_size": 128, "depth": 4, "local_up_to_layer": 2}),
    "mixer_s16_224": (128, {"img_size": 128}),
    "pit_ti_224": (128, {"img_size": 128, "depth": (1, 1, 1)}),
    "swin_tiny_patch4_window7_224": (
        256,
        {"img_size": 256, "embed_dim": 4, "num_heads": (1, 1, 1, 1), "window_size": 8}
        | {"depths": (2, 2, 2, 1)},
    ),
    "pvt_v2_b0": (128, ONE_EACH),
    "twins_svt_small": (128, {"depths": (2, 2, 2, 2), "embed_dims": (16, 32, 32, 64)}),
    "poolformer_s12": (128, {}),
    "davit_tiny": (128, ONE_EACH | {"embed_dims": (24, 48, 48, 96)}),
    "levit_128s": (128, {"img_size": 128}),
    "maxvit_pico_rw_256": (128, {"img_size": 128}),
    "mobilevit_xxs": (128, {}),
    "mobilevitv2_050": (128, {}),
    "edgenext_xx_small": (128, {}),
    "nest_tiny": (64, {"img_size": 64}),
    "tnt_s_patch16_224": (128, {"img_size": 128, "embed_dim": 48, "depth": 3}),
    "hiera_tiny_224": (224, {"embed_dim": 16, "stages": (1, 1, 2, 1)}),
    "crossvit_tiny_240": (240, {"embed_dim": (24, 48), "depth": ([1, 1, 0],) * 2}),
    "coat_lite_tiny": (128, {"img_size": 128, "serial_depths": (1, 1, 1, 1)}),
    "sequencer2d_s": (112, {"layers": (1, 1, 1, 1), "embed_dims": (32,) * 4}),
    "mvitv2_tiny": (128, {"img_size": (128, 128)}),
}

models = torchvision.models
TORCHVISION: dict[str, tuple[int, Callable[..., nn.Module]]] = {
    "resnet": (128, partial(models.ResNet, models.resnet.BasicBlock, [1, 1, 1, 1])),
    "densenet": (128, partial(models.DenseNet, 8, (2, 2, 2, 2), 16)),
    "squeezenet": (128, models.squeezenet1_1),
    "shufflenet": (128, models.shufflenet_v2_x0_5),
    "mobilenet_v3": (128, models.mobilenet_v3_small),
    "vit": (128, partial(models.VisionTransformer, 128, 16, 4, 2, 48, 48)),
    "swin": (256, partial(models.SwinTransformer, [4, 4], 4, [2, 2, 2, 1], [1] * 4, [8, 8])),
    "maxvit": (128, partial(models.MaxVit, (128, 128), 16, 4, [16, 32, 32, 64], [1] * 4, 8, 0.0)),
}

BLOCKS = {"hidden_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 16}
BLOCKS |= {"intermediate_size": 48, "image_size": 128}
STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 32, 64]}
TRANSFORMERS: dict[str, tuple[int, dict]] = {
    "resnet": (128, STAGES),
    "convnext": (128, STAGES),
    "vit": (128, BLOCKS),
    "deit": (128, BLOCKS | {"architectures": ["DeiTForImageClassification"]}),
    "beit": (128, BLOCKS),
    "dinov2_with_registers": (128, BLOCKS),
    "clip": (128, {"vision_config": BLOCKS}),
    "siglip": (128, {"vision_config": BLOCKS}),
    "swin": (128, {"embed_dim": 16, "depths": [2, 2, 1], "num_heads": [1] * 3, "window_size": 4}),
    "segformer": (128, STAGES | {"num_attention_heads": [1] * 4}),
    "cvt": (128, {"depth": [1, 2, 3], "embed_dim": [16, 32, 48], "num_heads": [1] * 3}),
    "mobilevitv2": (128, {"width_multiplier": 0.5}),
    "hiera": (224, {"embed_dim": 16, "depths": [1, 1, 2, 1]}),
    "focalnet": (128, {"embed_dim": 16, "depths": [1] * 4, "hidden_sizes": [32, 64, 128, 128]}),
}


def build(name: str) -> tuple[nn.Module, int]:
    library, family = name.split(":")
    if library == "timm":
        side, sizes = TIMM[family]
        return timm.create_model(family, num_classes=CLASSES, **sizes), side
    if library == "torchvision":
        side, make = TORCHVISION[family]
        return make(num_classes=CLASSES), side
    side, sizes = TRANSFORMERS[family]
    config = transformers.AutoConfig.for_model(family, num_labels=CLASSES, **sizes)
    return transformers.AutoModelForImageClassification.from_config(config), side


def logits(model: nn.Module, images: Tensor) -> Tensor:
    output = model(images)
    return getattr(output, "logits", output).flatten(1)


@torch.no_grad()
def wake(model: nn.Module, images: Tensor) -> None:
    """Fresh models have heads of zeros, closed branches, and batch norms that let signals fade."""
    for weight in model.parameters():
        if weight.abs().max() < 1e-3:
            weight.normal_(0, 0.1)
    norms = [one for one in model.eval().modules() if isinstance(one, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(images)
    model.eval()


def judge(name: str, seed: int) -> str:
    torch.manual_seed(seed)
    model, side = build(name)
    texture, patch = 0.3 * torch.randn(1, 3, side, side), side // GRID
    images = texture.repeat(len(PLACES), 1, 1, 1)
    for image, (row, column) in zip(images, PLACES, strict=True):
        cue = image[:, row * patch : (row + CUE) * patch, column * patch : (column + CUE) * patch]
        cue.normal_(1, 1)
    wake(model, images)
    for image, (row, column) in zip(images[:, None], PLACES, strict=True):
        with torch.no_grad():
            direction = (logits(model, image) - logits(model, texture))[0]
        method = ClassMap(lambda x, direction=direction: logits(model, x) @ direction[:, None])
        try:
            found = method.explain(image, texture, 0, None, patch_mask(image, GRID), seed=0)
        except ValueError as error:
            return f"refused: {error}"
        top, left = divmod(int(found.values.argmax()), GRID)
        if not (found.values.max() > 0 and -1 <= top - row <= CUE and -1 <= left - column <= CUE):
            return f"wrong: the cue starts at {row, column}, and the map peaks at {top, left}"
    return "right"


def main() -> None:
    tables = {"timm": TIMM, "torchvision": TORCHVISION, "transformers": TRANSFORMERS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=2, help="0 and 1 served for development")
    args = parser.parse_args()
    names = args.names or [f"{library}:{one}" for library in tables for one in tables[library]]
    results = f"class-maps-families-{args.seed}"
    verdicts = {name: remember(results, name, partial(judge, name, args.seed)) for name in names}
    with pd.option_context("display.max_colwidth", 200):
        show("Verdicts", pd.Series(verdicts).to_frame("verdict"))
    print(Counter(verdict.split(":")[0] for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
