"""Generated prompts, each with a baseline of the same length, and the published heads of GPT-2."""

import random
from typing import NamedTuple

import torch

# Wang et al., "Interpretability in the Wild" (2022).
CIRCUIT = {
    "name mover": ["9.9", "10.0", "9.6"],
    "negative name mover": ["10.7", "11.10"],
    "backup name mover": ["9.0", "9.7", "10.1", "10.2", "10.6", "10.10", "11.2", "11.9"],
    "S-inhibition": ["7.3", "7.9", "8.6", "8.10"],
    "induction": ["5.5", "5.8", "5.9", "6.9"],
    "duplicate token": ["0.1", "0.10", "3.0"],
    "previous token": ["2.2", "4.11"],
}
PUBLISHED = [head for heads in CIRCUIT.values() for head in heads]
INDUCTION = ["5.1", "5.5", "6.9", "7.2", "7.10"]

TEMPLATES = {
    "tuning": [
        "When {0} and {1} went to the {place}, {2} gave a {thing} to",
        "Then, {0} and {1} were at the {place}. {2} gave a {thing} to",
    ],
    "held out": [
        "After {0} and {1} left the {place}, {2} handed a {thing} to",
        "While {0} and {1} were working at the {place}, {2} gave a {thing} to",
        "Friends {0} and {1} found a {thing} at the {place}. {2} gave it to",
        "Then, {0} and {1} had an argument, and afterwards {2} said to",
    ],
}
_NAMES = "Mary John Tom James Dan Martin Amy Paul Sarah Kate Mark Laura Anna David Peter Alice"
_PLACES, _THINGS = "store garden school office station house", "drink ring book ball snack bone"


class Task(NamedTuple):
    inputs: dict[str, torch.Tensor]
    baselines: dict[str, torch.Tensor]
    target: list[int]
    against: list[int] | None


def indirect_objects(tokenizer, templates: str, count: int, seed: int) -> Task:
    """The baseline has three other names.

    Prompts come in pairs in which either name is the answer, so that a liking for one cancels.
    """
    draw, own = random.Random(seed), TEMPLATES[templates]
    token = {name: tokenizer.encode(f" {name}") for name in _NAMES.split()}
    names = [name for name, ids in token.items() if len(ids) == 1]
    prompts, baselines, target, against = [], [], [], []
    for i in range(count):
        if i % 2 == 0:
            pair, others = (drawn := draw.sample(names, 5))[:2], drawn[2:]
            words = {"place": draw.choice(_PLACES.split()), "thing": draw.choice(_THINGS.split())}
        (answer, subject), template = pair[:: -1 if i % 2 else 1], own[i // 2 % len(own)]
        prompts.append(template.format(*pair, subject, **words))
        baselines.append(template.format(*others, **words))
        target += token[answer]
        against += token[subject]
    both = (tokenizer(texts, padding=True, return_tensors="pt") for texts in (prompts, baselines))
    return Task(*map(dict, both), target, against)


def repeated_tokens(tokenizer, count: int, seed: int, length: int = 8) -> Task:
    """Random tokens, and then the same but for the last. The baseline's first half has others."""
    generator = torch.Generator().manual_seed(seed)
    own, others = torch.randint(1000, 10_000, (2, count, length), generator=generator)
    start = torch.full((count, 1), tokenizer.eos_token_id)
    prompts, baselines = (torch.cat([start, first, own[:, :-1]], 1) for first in (own, others))
    both = (
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in (prompts, baselines)
    )
    return Task(*both, own[:, -1].tolist(), others[:, -1].tolist())
