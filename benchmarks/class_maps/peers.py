"""The class map's peers. Each takes a preprocessed image and a class, and gives patch values."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pytorch_grad_cam
import shap
import torch
from captum.attr import LayerAttribution, LayerIntegratedGradients
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import Tensor, nn

from benchmarks.class_maps.scoring import GRID, SIZE, Classifier, to_patches

# As many steps as the class map takes, and as many evaluations as fit into its time.
STEPS, EVALUATIONS = 8, 32


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(images)
        return getattr(output, "logits", output)


def as_image(activations: Tensor) -> Tensor:
    """A transformer's patch tokens as (B, C, h, w)."""
    if activations.ndim == 4:
        return activations
    return activations[:, 1:].unflatten(1, (GRID, GRID)).permute(0, 3, 1, 2)


def cam(kind: type, model: nn.Module, layers: list, image: Tensor, target: int) -> Tensor:
    # The library calls `backward`, which need not go on below these layers.
    model.requires_grad_(False)
    for layer in layers:
        layer.requires_grad_()
    with kind(model, layers, reshape_transform=as_image) as method:
        heat = method(image, [ClassifierOutputTarget(target)])[0]
    model.requires_grad_()
    return to_patches(torch.from_numpy(heat))


def layer_gradients(model: nn.Module, layer: nn.Module, image: Tensor, target: int) -> Tensor:
    method = LayerIntegratedGradients(model, layer)
    values = method.attribute(image, target=target, n_steps=STEPS, internal_batch_size=4)
    cells = as_image(values.detach()).sum(1, keepdim=True)
    return to_patches(LayerAttribution.interpolate(cells, (SIZE, SIZE), "bilinear")[0, 0])


@cache
def zero_masker() -> shap.maskers.Image:
    return shap.maskers.Image(np.zeros((SIZE, SIZE, 3), np.float32))


def partition(model: nn.Module, evaluations: int, image: Tensor, target: int) -> Tensor:
    @torch.no_grad()
    def logit(images: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(images).float().permute(0, 3, 1, 2))[:, target].numpy()

    explainer = shap.PartitionExplainer(logit, zero_masker())
    pixels = image.permute(0, 2, 3, 1).numpy()
    values = explainer(pixels, max_evals=evaluations, batch_size=4, silent=True).values
    return to_patches(torch.from_numpy(values[0]).sum(2))


def peers(classifier: Classifier) -> dict[str, Callable[[Tensor, int], Tensor]]:
    """The layers of the CAMs are those that pytorch-grad-cam's README advises.

    Layer IG takes a ResNet's last stage. The transformer's last patch tokens have no gradient, so
    there it takes the middle one of the class map's blocks.
    """
    plain, model = classifier.model, Logits(classifier.model).eval()
    if classifier.name == "vit":
        last = [classifier.blocks[-1].layernorm_before]
        more = {"Layer IG": partial(layer_gradients, model, classifier.blocks[7])}
    else:
        last, stages = [plain.layer4[-1]], [plain.layer2, plain.layer3, plain.layer4]
        more = {
            "LayerCAM, three stages": partial(cam, pytorch_grad_cam.LayerCAM, model, stages),
            "Layer IG": partial(layer_gradients, model, plain.layer4),
        }
    return {
        "Grad-CAM": partial(cam, pytorch_grad_cam.GradCAM, model, last),
        "Grad-CAM++": partial(cam, pytorch_grad_cam.GradCAMPlusPlus, model, last),
        "LayerCAM": partial(cam, pytorch_grad_cam.LayerCAM, model, last),
        **more,
        "shap partition": partial(partition, model, EVALUATIONS),
    }
