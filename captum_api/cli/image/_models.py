"""Load the classifier that ``--model`` names, with its preprocessing and class names."""

import json
from collections.abc import Callable
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor, nn

from ..._task import name_classes
from .._models import Refusal, hub_commit, load_trained, loading
from ._weights import first_convolution, load_weights

FORMS = (
    "Give a Hugging Face name such as microsoft/resnet-50, a saved folder, timm:NAME or "
    "torchvision:NAME."
)
# Two architectures are built differently when they get their ImageNet weights.
INCEPTION = {"transform_input": True, "aux_logits": False, "init_weights": False}
AS_PUBLISHED = {"googlenet": INCEPTION, "inception_v3": INCEPTION}
IMAGENET_CLASSES = 1000


class Classifier(NamedTuple):
    model: nn.Module
    preprocess: Callable[..., Any]
    class_names: list[str] | None
    commit: str | None = None


def load_classifier(
    name: str, weights: Path | None, size: int | None, key: str | None = None
) -> Classifier:
    library, _, architecture = name.partition(":")
    from_library = {"torchvision": _from_torchvision, "timm": _from_timm}.get(library)
    if weights and not from_library:
        raise ValueError(
            f"--weights needs its architecture, such as --model torchvision:resnet50 or "
            f"--model timm:resnet50; got --model {name}."
        )
    with loading(name, FORMS):
        if from_library:
            classifier = from_library(architecture, not weights, size)
        else:
            classifier = _from_repository(name, size)
    if weights:
        load_weights(classifier.model, weights, key)
        if count_channels(classifier.model) == 1:
            classifier = classifier._replace(preprocess=partial(_in_grey, classifier.preprocess))
    classifier.model.eval()
    return classifier


def imagenet_names(n_classes: int) -> list[str] | None:
    return list(_imagenet().label_descriptions()) if n_classes == IMAGENET_CLASSES else None


def imagenet_ids(n_classes: int) -> list[str]:
    return _imagenet().label_names() if n_classes == IMAGENET_CLASSES else []


@cache
def _imagenet() -> Any:
    from timm.data import ImageNetInfo

    return ImageNetInfo()


def count_channels(model: nn.Module) -> int:
    stem = first_convolution(model)
    return stem[1].in_channels if stem else 3


def _in_grey(preprocess: Callable[..., Tensor], image: Image.Image) -> Tensor:
    """The mean of the three channels that the architecture's own preprocessing gives."""
    return preprocess(image.convert("L").convert("RGB")).mean(0, keepdim=True)


def _from_torchvision(architecture: str, pretrained: bool, size: int | None) -> Classifier:
    from torchvision import models

    _check_known(architecture, models.list_models(models))
    published = models.get_model_weights(architecture)
    if pretrained:
        recipe = published.DEFAULT
        model = models.get_model(architecture, weights=recipe)
    else:
        # Version 1 has the preprocessing that fine-tuning scripts use: 256 pixels, cropped to 224.
        recipe = getattr(published, "IMAGENET1K_V1", published.DEFAULT)
        model = models.get_model(architecture, **AS_PUBLISHED.get(architecture, {}))
    preprocess = recipe.transforms()
    if size:
        margin = preprocess.resize_size[0] / preprocess.crop_size[0]
        preprocess = recipe.transforms(crop_size=size, resize_size=round(size * margin))
    return Classifier(model, preprocess, None)


def _from_timm(name: str, pretrained: bool, size: int | None) -> Classifier:
    import timm

    if ":" not in name:
        _check_known(name.partition(".")[0], timm.list_models())
    model = timm.create_model(name, pretrained=pretrained)
    config = timm.data.resolve_model_data_config(model)
    if size:
        config["input_size"] = (config["input_size"][0], size, size)
    names = model.pretrained_cfg.get("label_names") if pretrained else None
    repository = model.pretrained_cfg.get("hf_hub_id") if pretrained else None
    commit = repository and hub_commit(repository)
    return Classifier(model, timm.data.create_transform(**config), names, commit)


def _check_known(architecture: str, known: list[str]) -> None:
    if architecture not in known:
        nearest = get_close_matches(architecture, known) or ["resnet50"]
        raise Refusal(f"is no classifier of that library; did you mean {' or '.join(nearest)}?")


def _from_repository(name: str, size: int | None) -> Classifier:
    """A folder or a name on the Hugging Face Hub, saved by timm or by transformers."""
    path = Path(name)
    if path.is_file():
        raise Refusal("is a file; pass it as --weights, with --model torchvision:NAME.")
    if path.is_dir():
        source, config_file = "local-dir", path / "config.json"
    elif name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise Refusal(f"is neither a folder nor of the form OWNER/NAME. {FORMS}")
    else:
        from huggingface_hub import hf_hub_download

        source, config_file = "hf-hub", Path(hf_hub_download(name, "config.json"))
    config = json.loads(config_file.read_bytes())
    if "architecture" in config and "model_type" not in config:
        return _from_timm(f"{source}:{name}", True, size)
    if size:
        raise Refusal("has its own image processor, so --size does not apply.")
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model = load_trained(AutoModelForImageClassification, name)
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        raise Refusal("has no preprocessor_config.json; save its image processor too.") from None
    names = name_classes(model, None, model.config.num_labels)
    return Classifier(model, processor, names, hub_commit(name))
