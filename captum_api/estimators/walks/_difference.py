"""Walks whose marginal contributions are differences of values. They are unbiased."""

import torch
from torch import Tensor

from ._walks import Anchors, Walks


class Difference(Walks):
    name = "difference"

    def cost(self) -> tuple[int, int]:
        n = self.game.n_features
        if self.settings.needs_interactions:
            return n + 2, max(n * (n - 1) // 2 - 1, 0)
        return 2, n - 1

    def anchors(self) -> Anchors:
        if not self.settings.needs_interactions:
            return Anchors(*self.cached.ends())
        values = self.singles_full_and_empty(self.cached.n + 2)
        singles, full, empty = values[:-2], values[-2], values[-1]
        return Anchors(empty, full, singles, singles - empty)

    def fill_path(self, path: Tensor, anchors: Anchors, ranks: Tensor) -> None:
        cached, steps = self.cached, self.cached.n - 1
        if anchors.singles is not None:  # `marginals` fills in the rest.
            path[:, 1] = anchors.singles[ranks.argmin(1)]
            return

        def coalitions(rows: Tensor) -> Tensor:
            return ranks.index_select(0, rows // steps) <= (rows % steps)[:, None]

        values = cached.values(len(ranks) * steps, coalitions)
        path[:, 1:-1] = values.view(len(ranks), steps, cached.n_games)

    def marginals(self, ranks: Tensor, path: Tensor, steps: range) -> Tensor:
        """v(S ∪ {i}) − v(S) for the absent features."""
        # One request holds the path too, so that a game can share work among like coalitions.
        cached = self.cached
        unknown = len(steps) - (steps[-1] == cached.n - 1)  # The last step leads to v(all).
        row, later = torch.triu_indices(unknown, cached.n, steps[0], device=cached.device)

        def coalitions(rows: Tensor) -> Tensor:
            walk, cell = ranks[rows // len(row)], rows[:, None] % len(row)
            return (walk < steps[0] + row[cell]) | (walk == later[cell])

        values = cached.values(len(ranks) * len(row), coalitions)
        by_rank = path[:, -1:, None].repeat(1, len(steps), cached.n, 1)
        by_rank[:, row, later] = values.view(len(ranks), len(row), cached.n_games)
        path[:, steps.start + 1 : steps.stop + 1] = by_rank.diagonal(steps[0], 1, 2).mT
        by_feature = by_rank.gather(2, ranks[:, None, :, None].expand_as(by_rank))
        return by_feature - path[:, steps.start : steps.stop, None]
