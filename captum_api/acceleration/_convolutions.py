"""Convolutions that a CPU computes faster than PyTorch's own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# oneDNN computes output channels in blocks, and is slow on a block that is not full.
CHANNEL_BLOCK = 16


def speed_up_convolutions(model: nn.Module) -> None:
    """Change the class of the convolutions that gain from it. Weights and hooks stay."""
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
            and isinstance(conv.padding, tuple)
            and conv.weight.device.type == "cpu"
            and (conv.in_channels <= 4 and conv.stride == (2, 2) and min(conv.kernel_size) >= 5)
        ):
            conv.__class__ = StemConv2d


class StemConv2d(nn.Conv2d):
    """A network's first, stride-2 convolution, with a faster gradient for the image.

    The usual backward pass fills 3 lanes of a vector, one for each colour. Here the four pixels
    of each 2 × 2 block are channels too, which makes it an ordinary convolution with 12.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            (input.device.type, input.ndim) == ("cpu", 4)
            and input.dtype in (torch.float32, torch.bfloat16)
            and input.requires_grad
            and not any(parameter.requires_grad for parameter in self.parameters())
            and not torch.is_autocast_enabled("cpu")
        ):
            return _Stem.apply(input, self.weight, self.bias, self.padding)
        return super().forward(input)


class _Stem(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
        return F.conv2d(inputs, weight, bias, 2, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.size, ctx.padding = inputs[0].shape[-2:], inputs[3]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (weight,) = ctx.saved_tensors
        even = F.pad(weight, (0, weight.shape[3] % 2, 0, weight.shape[2] % 2))
        kernel = F.pixel_unshuffle(even, 2).transpose(0, 1).flip(2, 3)
        n_channels, _, rows, columns = kernel.shape
        kernel = F.pad(kernel, (0, 0, 0, 0, 0, 0, 0, -n_channels % CHANNEL_BLOCK))
        blocks = F.conv2d(gradient, kernel, padding=(rows - 1, columns - 1))
        padded = F.pixel_shuffle(blocks[:, :n_channels], 2)
        (height, width), (top, left) = ctx.size, ctx.padding
        margins = (-left, left + width - padded.shape[3], -top, top + height - padded.shape[2])
        return F.pad(padded, margins), None, None, None
