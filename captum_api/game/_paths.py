"""Integrated Gradients of a hidden layer, from few points of its path."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._game import OnBatch
from ._model import as_output_tensor
from ._tail import Tail

# The share of the output's movement that counts as spread evenly, so no stretch is left out.
EVEN_SHARE = 0.1


def integrate(
    tail: Tail,
    step: Tensor,
    positions: Tensor,
    start_output: Tensor,
    count: int,
    summed: Callable[[Tensor], Tensor],
    on_batch: OnBatch,
) -> Tensor:
    """The integral of `summed`(gradient × step), (B, n), as the activations take this last step.

    An output makes most of its move within a short stretch, which even points would miss. So each
    point halves the stretch with the largest move times length. The outputs are those at these
    `positions`, and `start_output` is roughly what they are before the step.
    """
    (end,), credits = tail.activations, []
    outputs = torch.stack([start_output, tail.output.flatten()[positions]], 1).cpu().double()
    times = outputs.new_tensor([0, 1]).expand_as(outputs)
    for _ in range(count):
        time = _next_time(times, outputs)
        with torch.inference_mode(False), torch.enable_grad():
            point = end - (1 - time).to(end).view(-1, *[1] * (end.ndim - 1)) * step
            output = as_output_tensor(tail(point.requires_grad_().clone())).flatten()[positions]
            (gradient,) = torch.autograd.grad(output.sum(), point, materialize_grads=True)
        credits.append(summed(gradient * step))
        times = torch.cat([times, time], 1)
        outputs = torch.cat([outputs, output.detach().to(outputs)[:, None]], 1)
        on_batch(1)
    ordered, order = times.sort()
    weights = (ordered[:, 2:] - ordered[:, :-2]) / 2  # The trapezoid rule, without its two ends.
    weights = weights.gather(1, order[:, 1:-1].argsort())
    return (torch.stack(credits, 2) * weights[:, None].to(credits[0])).sum(2)


def _next_time(times: Tensor, outputs: Tensor) -> Tensor:
    times, order = times.sort()
    lengths, moves = times.diff(), outputs.gather(1, order).diff().abs()
    shares = (moves / moves.sum(1, keepdim=True)).nan_to_num()
    chosen = ((shares + EVEN_SHARE * lengths) * lengths).argmax(1, keepdim=True)
    return (times[:, :-1] + lengths / 2).gather(1, chosen)
