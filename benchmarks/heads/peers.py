"""Activation patching in GPT-2 with plain hooks. It uses nothing of the library."""

from contextlib import ExitStack

import torch

_STACKED = 16


class Patching:
    """The mean logit difference for gates (K, 144). A gate of 0 gives a head its baseline."""

    def __init__(self, model, task):
        self.model, self.task, self.stored = model, task, {}
        self.layers = [block.attn.c_proj for block in model.transformer.h]
        with ExitStack() as hooks, torch.no_grad():
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(self.stored.__setitem__))
            model.transformer(**task.baselines)

    def __call__(self, gates):
        task, copies = self.task, len(gates)
        own = dict(zip(self.layers, gates.view(copies, 12, 12).unbind(1), strict=True))

        def patch(layer, args):
            gate = own[layer].repeat_interleave(64, 1)[:, None, None]
            fresh = args[0].unflatten(0, (copies, -1))
            return (gate * fresh + (1 - gate) * self.stored[layer][0]).flatten(0, 1)

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(patch))
            inputs = {name: tensor.repeat(copies, 1) for name, tensor in task.inputs.items()}
            states = self.model.transformer(**inputs, use_cache=False).last_hidden_state
        last = states[torch.arange(len(states)), inputs["attention_mask"].sum(1) - 1]
        weights = self.model.lm_head.weight
        directions = weights[task.target] - weights[task.against]
        return (last.unflatten(0, (copies, -1)) * directions).sum(2).mean(1)

    @torch.no_grad()
    def values(self, gates):
        return torch.cat([self(part) for part in gates.split(_STACKED)])

    def slopes(self, share):
        gates = torch.full((1, 144), share, requires_grad=True)
        return torch.autograd.grad(self(gates).sum(), gates)[0][0]


def patching_out(patching):
    return patching.values(torch.ones(1, 144)) - patching.values(1 - torch.eye(144))


def patching_in(patching):
    return patching.values(torch.eye(144)) - patching.values(torch.zeros(1, 144))


def attribution_patching(patching):
    return patching.slopes(1.0)


def integrated_gradients(patching, steps=10):
    return sum(patching.slopes((step + 0.5) / steps) for step in range(steps)) / steps


PEERS = {
    "patching each head out": patching_out,
    "patching each head in": patching_in,
    "attribution patching": attribution_patching,
    "Integrated Gradients": integrated_gradients,
}


def is_backup(patching, head, cover, share):
    """The definition's three conditions, from passes of its own."""
    back = [[j for j in cover if j != member] for member in cover]
    sets = [list(range(144)), *(s for rest in ([], cover, *back) for s in (rest, [*rest, head]))]
    gates = torch.ones(len(sets), 144)
    for row, removed in zip(gates, sets, strict=True):
        row[list(removed)] = 0
    values = patching.values(gates)
    costs = ((values[1] - values[1:]) / (values[1] - values[0])).view(-1, 2)
    (alone, loss, *less), cost = (costs[:, 1] - costs[:, 0]).tolist(), float(costs[1, 0])
    matters, takes_over = loss >= max(share, 2 * alone), -0.1 <= cost <= max(0.1, loss)
    return matters and takes_over and all(one <= 0.9 * loss for one in less)
