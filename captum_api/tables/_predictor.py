"""Calls `predict` on mixed rows, and picks the outputs to explain."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import agree, check_count, listed
from .._task import output_matrix
from ..game import Model, generator_states, is_noisy
from ._target import find_target
from .cells import Cells

MODULE_BATCH = 4096
FUNCTION_BATCH = 65_536  # scikit-learn has a large cost for each call
BATCH_CELLS = 2**21


def as_model(predict: Callable[..., Any]) -> Model:
    if not callable(predict):
        raise TypeError(
            f"predict is a {type(predict).__name__}. Pass a torch module or a function, such as "
            "`model.predict` or `model.predict_proba`."
        )
    return Model(predict, None)


class Predictor:
    """It checks that lines of the pool, among mixed rows, give what the user's own tables gave.

    Those *witnesses* ride along with the work, since a call of `predict` costs more than its rows.
    The first are all of the lines, and later ones are two.

    Attributes:
        target: An output's position, a list with one for each row, or None for all outputs.
        noisy: Whether torch's random numbers change the outputs from call to call.
        room: How many mixed rows fill a batch.
    """

    def __init__(
        self, predict: Any, model: Model, cells: Cells, target: Any, batch_size: int | None
    ) -> None:
        self.model, self._cells, self.width = model, cells, 0
        usual = FUNCTION_BATCH if model.module is None else MODULE_BATCH
        usual = max(1, min(usual, BATCH_CELLS // len(cells.names)))
        self._size = usual if batch_size is None else check_count("batch_size", batch_size)
        self.room = max(self._size - 2, 1)
        self._witnesses = np.arange(cells.n_rows + cells.n_background)

        before = generator_states()
        result, first = next(parts := self._untouched())
        labels = getattr(
            result, "columns", getattr(getattr(predict, "__self__", None), "classes_", ())
        )
        self._labels = list(labels) if len(labels) == self.width else None
        self.target = find_target(target, self._labels or range(self.width), cells.n_rows)
        known = torch.cat([first, *(outputs for _, outputs in parts)])
        self._check_finite(self._whole(self._witnesses), known)
        # Outputs that float32 can hold are taken to carry its rounding.
        self._known = known.float() if torch.equal(known.float().double(), known) else known
        self.noisy = before != generator_states() and is_noisy(
            lambda: next(self._untouched())[1], first, self._known, model.half_precision
        )

    @property
    def fields(self) -> dict[str, Any]:
        """What an `Explanation` keeps of the target."""
        target, labels = self.target, self._labels
        name = str(labels[target]) if labels and isinstance(target, int) else None
        return {"target": target, "target_name": name}

    def __call__(self, mixed: np.ndarray) -> Tensor:
        """All outputs in float64, (rows, width), for the table `Cells.mix(mixed)`."""
        lines = np.concatenate([mixed, self._whole(self._witnesses)])
        batches = np.split(lines, range(self._size, len(lines), self._size))
        outputs = torch.cat([self._predict(self._cells.mix(batch))[1] for batch in batches])
        self._check_finite(lines, outputs)
        if len(self._witnesses) and not self.noisy:
            self._check_witnesses(outputs)
        self._witnesses = np.array([0, len(self._known) - 1])[: self._size - self.room]
        return outputs[: len(mixed)]

    def _whole(self, lines: np.ndarray) -> np.ndarray:
        return np.broadcast_to(lines[:, None], (len(lines), len(self._cells.names)))

    def _untouched(self) -> Iterator[tuple[Any, Tensor]]:
        for lines, table in self._cells.untouched(self._size):
            try:
                found = self._predict(table)
            except Exception:
                # The model may take no integers, or only the type of the other table.
                if not ((not self.width and self._cells.turn_to_floats()) or self._cells.retyped):
                    raise
                found = self._predict(self._cells.mix(self._whole(lines)))
            yield found

    @torch.no_grad()
    def _predict(self, table: Any) -> tuple[Any, Tensor]:
        """What `predict` returns, and that as a matrix."""
        n_rows = len(table)  # `predict` may change its table.
        outputs = output_matrix(result := self.model([table], 1), n_rows)
        self.width = self.width or outputs.shape[1]
        if outputs.shape[1] != self.width:
            raise ValueError(
                f"The model gave {self.width} output(s) for each row, and then {outputs.shape[1]}. "
                "It must give the same ones for any rows."
            )
        return result, outputs.to("cpu", copy=True).double()

    def _check_finite(self, lines: np.ndarray, outputs: Tensor) -> None:
        if not (finite := outputs.isfinite().all(1)).all():
            row = self._cells.mix(lines[[int(finite.byte().argmin())]])
            raise ValueError(
                "The model gave NaN or infinity for this row. It must accept any mix of the cells "
                f"of rows and background; put columns that belong together in `groups`.\n{row}"
            )

    def _check_witnesses(self, outputs: Tensor) -> None:
        found, known = outputs[-len(self._witnesses) :], self._known[self._witnesses]
        seen, is_half = torch.cat([self._known, outputs.to(known.dtype)]), self.model.half_precision
        # The slack is that of a GPU, which a function may hide.
        if agree(found, known.double(), seen, is_half, slack=1 if is_half else 20):
            return
        if retyped := self._cells.retyped:
            raise ValueError(
                f"rows and background differ in the type of the column {listed(retyped)}, and "
                "predict gives other outputs once that is the same. Give both tables the type "
                "that the model was trained on, with `astype` or `cat.set_categories`."
            )
        raise ValueError(
            "predict gives a row another output among other rows, so a row has no value of its "
            "own. If it uses statistics of its table, such as a column's mean, compute those "
            "beforehand. If it reads the index, make that a column. If it is random, fix its seed "
            "and pass batch_size=1."
        )
