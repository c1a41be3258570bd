"""v(S) is the mean prediction with S from the row and the rest from each background row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..explanation import Explanation, Layout
from ..explanation.subjects import Table as Rows
from ..game import Game, OnBatch
from ._features import TableFeatures
from ._players import Players
from ._predictor import Predictor
from .cells import Cells

BLOCK = 2**20  # outputs of mixed rows that are held at once


class Table:
    """What the games of all rows share. A *pair* is an explained row with a background row."""

    def __init__(self, cells: Cells, features: TableFeatures, predictor: Predictor) -> None:
        self.cells, self.features, self.predictor = cells, features, predictor
        self.n_outputs = predictor.width if predictor.target is None else 1
        by_column = cells.fingerprints()
        self._prints = np.zeros((len(by_column), len(features.names)), dtype=np.uint64)
        np.add.at(self._prints.T, features.ids, by_column.T)
        self._keys, self.players = self._prints.sum(1), Players(self._prints, cells.n_rows)

    def predictions(
        self, coalitions: np.ndarray, rows: range, seats: np.ndarray, on_batch: OnBatch | None
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Blocks of P pairs, as their numbers and their outputs (K, P, outputs).

        Pair p is row p // R with background row p % R. The coalitions are (K, n), or (K, rows, n).
        With background row r, a coalition's place j stands for the player `seats[r, j]`.
        """
        n_pairs, size = len(rows) * len(seats), len(coalitions) * self.predictor.width
        is_shared, n = coalitions.ndim == 2, coalitions.shape[-1]
        step, reported = max(1, BLOCK // max(size, n if is_shared else n * len(coalitions))), 0
        for start in range(0, n_pairs, step):
            pairs = np.arange(start, min(start + step, n_pairs))
            own, other = rows.start + pairs // len(seats), pairs % len(seats)
            chosen = coalitions[:, None] if is_shared else coalitions[:, own - rows.start]
            seated = self.players.features[own[:, None], seats[other]]
            outputs = self._predict(chosen, own, self.cells.n_rows + other, seated)
            if (target := self.predictor.target) is not None:
                picks = [target[row] for row in own] if isinstance(target, list) else target
                outputs = outputs[:, torch.arange(len(pairs)), picks, None]
            yield pairs, outputs
            if on_batch is not None:
                done = len(coalitions) * (start + len(pairs)) // n_pairs
                on_batch(done - reported)
                reported = done

    def _predict(
        self, coalitions: np.ndarray, own: np.ndarray, other: np.ndarray, seated: np.ndarray
    ) -> Tensor:
        """Rows often agree in a column, so many mixed rows are equal. Each is predicted once.

        The coalitions are (K, 1 or P, n), and `seated` holds the features in their places: (P, n).
        """
        changes = self._prints[own[:, None], seated] - self._prints[other[:, None], seated]
        # A mixed row's key is the sum of its cells' fingerprints, modulo 2^64.
        keys = np.einsum("kpn,pn->pk", coalitions.astype(np.uint64), changes)
        keys += self._keys[other, None]
        # Each output of a random model must be a draw of its own.
        codes, distinct = pd.factorize(
            np.arange(keys.size) if self.predictor.noisy else keys.ravel()
        )
        examples = np.empty(len(distinct), dtype=np.int64)
        examples[codes] = np.arange(len(codes))

        size, outputs = self.predictor.room, []
        for start in range(0, len(examples), size):
            pair, coalition = np.divmod(examples[start : start + size], len(coalitions))
            present = np.zeros((len(pair), len(self.features.names)), dtype=bool)
            chosen = coalitions[coalition, pair % coalitions.shape[1]]
            np.put_along_axis(present, seated[pair], chosen, axis=1)
            lines = np.where(present[:, self.features.ids], own[pair, None], other[pair, None])
            outputs.append(self.predictor(lines))
        return torch.cat(outputs)[torch.from_numpy(codes.reshape(keys.shape).T)]


class TableGame(Game):
    """The games of some of the table's rows, each on its `Players`."""

    result_dtype = torch.float64
    fewer_features = "join columns into fewer features with groups="

    def __init__(self, table: Table, rows: range) -> None:
        self.table, self.rows, self.n_features = table, rows, table.players.features.shape[1]
        self.shape = (len(rows), table.n_outputs) if table.n_outputs > 1 else (len(rows),)
        self.noisy = table.predictor.noisy
        self.half_precision = table.predictor.model.half_precision
        self.seats = np.tile(np.arange(self.n_features), (table.cells.n_background, 1))

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        size = len(coalitions), len(self.rows), self.table.n_outputs
        sums = torch.zeros(size, dtype=torch.float64)
        blocks = self.table.predictions(coalitions.numpy(), self.rows, self.seats, on_batch)
        for pairs, outputs in blocks:
            sums.index_add_(1, torch.from_numpy(pairs // len(self.seats)), outputs)
        return sums.view(len(coalitions), *self.shape) / len(self.seats)

    def values_by_example(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        return self.values(coalitions, on_batch)

    def describe_inputs(self) -> dict[str, Any]:
        features, fields = self.table.features, self.table.predictor.fields
        own = slice(self.rows.start, self.rows.stop)
        if isinstance(fields["target"], list):
            fields["target"] = fields["target"][own]
        mask, shape = torch.from_numpy(features.ids)[None], (len(self.rows), len(features.ids))
        layout = Layout(torch.arange(len(features.names)), (mask,), (shape,))
        return fields | {"layout": layout, "subject": Rows(feature_values=features.values[own])}


class SplitGame(TableGame):
    """A game for each pair, whose mean over the background rows is the `TableGame`.

    Each background row seats the players in a random order of its own. One walk over the seats is
    then another walk over the players for each of them, and their errors average out. That
    suits Shapley values, which are linear in the game, and not API, which is not.
    """

    def __init__(self, table: Table, rows: range, seed: int) -> None:
        super().__init__(table, rows)
        self._places = np.random.default_rng(seed).permuted(self.seats, axis=1)
        self.seats = self._places.argsort(1)
        self._mean_shape, self.shape = self.shape, (len(rows), len(self.seats) * table.n_outputs)

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        blocks = self.table.predictions(coalitions.numpy(), self.rows, self.seats, on_batch)
        return torch.cat([outputs for _, outputs in blocks], 1).view(len(coalitions), *self.shape)

    def mean(self, split: Explanation, direction: str) -> Explanation:
        """The explanation of the `TableGame`, from that of this game."""
        n_rows, count = len(self.rows), len(self.seats)

        def mean(field: Tensor) -> Tensor:
            field = field.view(n_rows, count, -1, *field.shape[2:])
            if field.ndim == 4:
                field = field.take_along_dim(torch.from_numpy(self._places)[None, :, None], dim=3)
            return field.mean(1).view(*self._mean_shape, *field.shape[3:])

        values, unit = mean(split.values), split.std_error.amax().nan_to_num().clamp(min=1e-300)
        output, start = mean(split.output), mean(split.baseline_output)
        return replace(
            split,
            values=values,
            shapley=values.clone(),
            std_error=unit * (mean((split.std_error / unit).square()) / count).sqrt(),
            output=output,
            baseline_output=start,
            direction=self.sides(direction, start, output),
        )
