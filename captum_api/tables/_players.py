"""A feature that a row shares with the whole background changes nothing, so it does not play."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..explanation import Explanation, renumbered


class Players:
    """Each row's game is on its own features, so a wide and sparse table costs little.

    Attributes:
        features: The feature behind each of a row's m players, of shape (rows, m). A row with
            fewer than m is filled up with features that change nothing.
    """

    def __init__(self, fingerprints: np.ndarray, n_rows: int) -> None:
        differs = fingerprints != fingerprints[-1]
        self._plays = differs[:n_rows] | differs[n_rows:].any(0)
        most = max(self._plays.sum(1).max(), 1)
        self.features = np.sort(np.argsort(~self._plays, axis=1, kind="stable")[:, :most])

    def to_features(self, found: Explanation, rows: range) -> Explanation:
        """The explanation by feature, from that of these rows by player."""
        features, plays = self.features[rows], torch.from_numpy(self._plays[rows])
        changes: dict[str, Any] = {}
        for name in found.by_example:
            part = getattr(found, name)
            if isinstance(part, list):
                changes[name] = list(map(renumbered, part, features.tolist()))
            elif part is not None and part.ndim > found.output.ndim:
                for dim in range(found.output.ndim, part.ndim):  # Pairs have two.
                    shape = [len(rows)] + [-1 if d == dim else 1 for d in range(1, part.ndim)]
                    index = torch.from_numpy(features).view(shape).expand_as(part)
                    wide = part.new_zeros(*part.shape[:dim], plays.shape[1], *part.shape[dim + 1 :])
                    part = wide.scatter_(dim, index, part).masked_fill_(~plays.view(shape), 0)
                changes[name] = part
        return replace(found, **changes)
