"""The class map's peers. Each takes a preprocessed image and a class, and gives patch values."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
import pytorch_grad_cam
import shap
import torch
from captum.attr import LayerAttribution, LayerIntegratedGradients
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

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


def finer_cam(model: nn.Module, layers: list, image: Tensor, target: int) -> Tensor:
    model.requires_grad_(False)
    for layer in layers:
        layer.requires_grad_()
    method = pytorch_grad_cam.FinerCAM(model, layers, reshape_transform=as_image)
    with method.base_cam:
        heat = method(image, target_idx=target)[0]
    model.requires_grad_()
    return to_patches(torch.from_numpy(heat))


class Libra(TorchFunctionMode):
    """LibraGrad's rule: no gradient through attention weights, norms' divisors or GELU's gate.

    `biased` gets the output of each linear layer and norm, with its bias.
    """

    def __init__(self) -> None:
        super().__init__()
        self.biased: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None):
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            return func(args[0].detach(), args[1].detach(), *args[2:], **kwargs)
        if func is F.gelu:
            return args[0] * torch.special.ndtr(args[0]).detach()
        if func is F.layer_norm:
            centred = args[0] - args[0].mean(-1, keepdim=True)
            divisor = (centred.square().mean(-1, keepdim=True) + kwargs["eps"]).sqrt().detach()
            self.biased.append(
                (centred / divisor * kwargs["weight"] + kwargs["bias"], kwargs["bias"])
            )
            return self.biased[-1][0]
        result = func(*args, **kwargs)
        if func is F.linear and result.ndim == 3:
            self.biased.append((result, args[2]))
        return result


def libra(model: nn.Module, blocks: nn.ModuleList, image: Tensor, target: int) -> Tensor:
    """FullGrad+: gradient times input for the image and each block, and times each bias."""
    inputs: list[Tensor] = []
    with ExitStack() as stack, Libra() as mode:
        for block in blocks:
            stack.enter_context(block.register_forward_pre_hook(lambda _, a: inputs.append(a[0])))
        logit = model(image := image.clone().requires_grad_())[0, target]
    tensors, factors = zip(*mode.biased, *((one, one) for one in inputs), strict=True)
    of_image, *gradients = torch.autograd.grad(logit, [image, *tensors], materialize_grads=True)
    tokens = sum((g * factor).sum(2)[0, 1:] for g, factor in zip(gradients, factors, strict=True))
    return (tokens + to_patches((of_image * image).sum((0, 1))) * (SIZE // GRID) ** 2).detach()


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
        more["LibraGrad"] = partial(libra, model, classifier.blocks)
    else:
        last, stages = [plain.layer4[-1]], [plain.layer2, plain.layer3, plain.layer4]
        more = {
            "LayerCAM, three stages": partial(cam, pytorch_grad_cam.LayerCAM, model, stages),
            "Layer IG": partial(layer_gradients, model, plain.layer4),
        }
    return {
        "Grad-CAM": partial(cam, pytorch_grad_cam.GradCAM, model, last),
        "Grad-CAM++": partial(cam, pytorch_grad_cam.GradCAMPlusPlus, model, last),
        "Finer-CAM": partial(finer_cam, model, last),
        "LayerCAM": partial(cam, pytorch_grad_cam.LayerCAM, model, last),
        **more,
        "shap partition": partial(partition, model, EVALUATIONS),
    }
