"""What is enough for an output, and what breaks it.

With s(S) = (v(S) − v(∅)) / (v(all) − v(∅)), a set is sufficient if s(S) reaches the share, and
necessary if s(all without S) does not.
"""

import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...explanation import Evidence, Explanation
from ...game import Game
from .._settings import Settings
from ..runtime import CachedGame, Ranks
from ._minimal_sets import MOST_LISTED, Members, Questions, Search, from_table

# A set that misses the share by less than this part of it does so through rounding.
_ROUNDING = 1e-6
_GUIDES = ("shapley", "values", "solo")


def check_evidence(game: Game, settings: Settings) -> None:
    if settings.evidence and game.noisy:
        raise ValueError(
            "The model gives different outputs for the same input, so no forward pass can check "
            "evidence. Call model.eval(), or leave evidence out."
        )


def with_evidence(
    game: Game, explanation: Explanation, settings: Settings, *, exact: bool = False
) -> Explanation:
    """Adds evidence, if the settings ask for it, to values that were not estimated on `game`.

    `exact` is for a game whose table of all coalitions costs little.
    """
    if not settings.evidence:
        return explanation
    check_evidence(game, settings)
    fields = {name: getattr(explanation, name) for name in _GUIDES}
    parts = {name: part.flatten(0, -2).T for name, part in fields.items() if part is not None}
    label = settings.progress and "Seeking evidence"
    ranks = Ranks(settings.process_group)

    def search() -> Explanation:
        with closing(CachedGame(game, ranks, label, 0)) as cached:
            if exact:
                cached.table()
            cached.evaluations += explanation.n_evaluations
            evidence = find_evidence(game, cached, parts, settings)
        run = replace(explanation.run, n_evaluations=cached.evaluations)
        return replace(explanation, evidence=evidence, run=run)

    found = search()
    return search() if ranks.must_start_again(game) else found


def find_evidence(
    game: Game, cached: CachedGame, parts: Mapping[str, Tensor], settings: Settings
) -> list[Any]:
    """The records, nested like the game's shape. `parts` (n, G) lead the search."""
    share, table = float(settings.evidence or 0), cached.known_table
    empty, full = (cached.ends() if table is None else table[[0, -1]]).cpu().double()
    rounding = 4 * torch.finfo(game.output_dtype).eps * empty.abs().maximum(full.abs())
    gain = torch.where((full - empty).abs() > rounding, full - empty, torch.nan)
    goal = _Goal(empty, gain, share * (1 - _ROUNDING))
    if table is None:
        guides = torch.stack([parts[name].cpu() for name in _GUIDES if name in parts])
        found = _search(cached, game.shape[0], goal, guides * gain.sign(), settings.max_evaluations)
    else:
        reached = goal.reached(table)
        found = list(zip(from_table(reached), from_table(~reached.flip(0)), strict=True))
    records = np.empty(cached.n_games, dtype=object)
    for index, (sufficient, necessary) in enumerate(found):
        if gain[index].isnan():
            records[index] = Evidence([], [], True, share)
        else:
            complete = table is not None and max(len(sufficient), len(necessary)) <= MOST_LISTED
            records[index] = Evidence(_smallest(sufficient), _smallest(necessary), complete, share)
    return records.reshape(game.shape).tolist()


@dataclass(frozen=True)
class _Goal:
    """v(∅) and v(all) − v(∅), of shape (G,). The gain is NaN where there is none."""

    empty: Tensor
    gain: Tensor
    share: float

    def reached(self, values: Tensor, games: slice = slice(None)) -> Tensor:
        return (values.cpu()[..., games] - self.empty[games]) / self.gain[games] >= self.share


class _Example:
    """The searches of one example, which share what they learn of its outputs."""

    def __init__(self, cached: CachedGame, goal: _Goal, games: slice) -> None:
        self._cached, self._goal, self._games = cached, goal, games
        self.seen: dict[int, list[bool]] = {}
        # Each search, with its output, whether it removes its sets, and its open question.
        self._waiting: list[tuple[Questions, int, bool, int]] = []

    def start(self, questions: Questions, output: int, removes: bool) -> None:
        self._waiting.append((questions, output, removes, next(questions)))

    def advance(self) -> list[int]:
        """Answers all that is known, and gives the coalitions that the searches then wait for."""
        waiting, self._waiting, wanted = self._waiting, [], dict[int, None]()
        for questions, output, removes, members in waiting:
            flip = 2**self._cached.n - 1 if removes else 0
            try:
                while known := self._recall(coalition := members ^ flip):
                    members = questions.send(known[output] != removes)
            except StopIteration:
                continue
            self._waiting.append((questions, output, removes, members))
            wanted[coalition] = None
        return list(wanted)

    def _recall(self, coalition: int) -> list[bool] | None:
        if coalition not in self.seen:
            if (values := self._cached.memory.peek(_key(coalition, self._cached.n))) is None:
                return None
            self.seen[coalition] = self._goal.reached(values, self._games).tolist()
        return self.seen[coalition]


def _search(
    cached: CachedGame, n_examples: int, goal: _Goal, guides: Tensor, budget: int
) -> list[tuple[list[Members], list[Members]]]:
    """Runs all searches in step, so that one call of the model serves every example."""
    outputs, searches = cached.n_games // n_examples, []
    examples = [
        _Example(cached, goal, slice(start, start + outputs))
        for start in range(0, cached.n_games, outputs)
    ]
    for index, own in enumerate(guides.permute(2, 0, 1).tolist()):
        searches.append((Search(own), Search(own)))
        if not goal.gain[index].isnan():
            for search, removes in zip(searches[-1], (False, True), strict=True):
                examples[index // outputs].start(search.run(), index % outputs, removes)
    while any(wanted := [example.advance() for example in examples]):
        count = min(max(map(len, wanted)), budget - cached.evaluations)
        if count <= 0:
            warnings.warn(
                f"The search for evidence stopped at max_evaluations={budget:,}, and may lack "
                "sets that it would have found. Raise max_evaluations.",
                stacklevel=2,
            )
            break
        keys = [_key(c, cached.n) for own in wanted for c in (own + [0] * count)[:count]]
        packed = np.frombuffer(b"".join(keys), np.uint8).reshape(n_examples, count, -1)
        rows = torch.from_numpy(np.unpackbits(packed, -1, cached.n, "little")).bool()
        reached = goal.reached(cached.values_by_example(rows.transpose(0, 1).to(cached.device)))
        answers = reached.view(count, n_examples, outputs).transpose(0, 1).tolist()
        for example, coalitions, own_answers in zip(examples, wanted, answers, strict=True):
            example.seen.update(zip(coalitions, own_answers, strict=False))
    return [(keeping.found, removing.found) for keeping, removing in searches]


def _key(coalition: int, n: int) -> bytes:
    return coalition.to_bytes((n + 7) // 8, "little")


def _smallest(sets: list[Members]) -> list[Members]:
    return sorted(sets, key=lambda members: (len(members), members))[:MOST_LISTED]
