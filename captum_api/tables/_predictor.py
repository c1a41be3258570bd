"""Calls `predict` on mixed rows, and picks the outputs to explain."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import agree, check_count, listed
from .._task import output_matrix
from ..game import Model, is_noisy
from ._target import find_target
from .cells import Cells

MODULE_BATCH = 4096
FUNCTION_BATCH = 65_536  # scikit-learn has a large cost for each call
BATCH_CELLS = 2**21
_READS_OTHER_ROWS = (
    "predict gives a row another output among other rows, so a row has no value of its own. If it "
    "uses statistics of its table, such as a column's mean, compute those beforehand. If it reads "
    "the index, make that a column. If it is random, fix its seed and pass batch_size=1."
)


def as_model(predict: Callable[..., Any]) -> Model:
    if not callable(predict):
        raise TypeError(
            f"predict is a {type(predict).__name__}. Pass a torch module or a function, such as "
            "`model.predict` or `model.predict_proba`."
        )
    return Model(predict, None)


class Predictor:
    """It first checks that the pooled tables give what the user's own tables give.

    Attributes:
        target: An output's position, a list with one for each row, or None for all outputs.
        noisy: Whether one table gives different outputs from call to call.
    """

    def __init__(
        self, predict: Any, model: Model, cells: Cells, target: Any, batch_size: int | None
    ) -> None:
        self.model, self._cells, self._calls = model, cells, 0
        usual = FUNCTION_BATCH if model.module is None else MODULE_BATCH
        usual = max(1, min(usual, BATCH_CELLS // len(cells.names)))
        self.batch_size = usual if batch_size is None else check_count("batch_size", batch_size)

        pool = np.arange(cells.n_rows + cells.n_background)[:, None]
        pool = np.broadcast_to(pool, (len(pool), len(cells.names)))
        batches = np.split(pool, range(self.batch_size, len(pool), self.batch_size))
        result = self._first_result(batches[0])
        first = output_matrix(result, len(batches[0])).cpu().double()
        self.width = first.shape[1]
        labels = getattr(
            result, "columns", getattr(getattr(predict, "__self__", None), "classes_", ())
        )
        self._labels = list(labels) if len(labels) == self.width else None
        self.target = find_target(target, self._labels or range(self.width), cells.n_rows)

        pooled = torch.cat([first, *map(self._run, batches[1:])])
        self._check_finite(pool, pooled)
        # Outputs that float32 can hold are taken to carry its rounding.
        self._seen = pooled.float() if torch.equal(pooled.float().double(), pooled) else pooled
        again = partial(self._run, batches[0])
        self.noisy = is_noisy(again, first, self._seen, model.half_precision)
        if not self.noisy:
            self._check_untouched(pooled)

    @property
    def fields(self) -> dict[str, Any]:
        """What an `Explanation` keeps of the target."""
        is_named = self._labels and isinstance(self.target, int)
        return {
            "target": self.target,
            "target_name": str(self._labels[self.target]) if is_named else None,
        }

    def __call__(self, lines: np.ndarray) -> Tensor:
        """All outputs in float64, (rows, width), for the table `Cells.mix(lines)`."""
        self._check_finite(lines, outputs := self._run(lines))
        if len(lines) > 2 and not self.noisy:
            self._calls += 1
            if self._calls.bit_count() == 1:  # The checks get rarer.
                self._check_alone(lines, outputs)
        return outputs

    @torch.no_grad()
    def _first_result(self, lines: np.ndarray) -> Any:
        """A module gets integers as they are, as an embedding needs them, unless it refuses."""
        try:
            return self.model([self._cells.mix(lines)], 1)
        except Exception:
            if not self._cells.turn_to_floats():
                raise
        return self._first_result(lines)

    def _run(self, lines: np.ndarray) -> Tensor:
        return self._predict(self._cells.mix(lines))

    @torch.no_grad()
    def _predict(self, table: Any) -> Tensor:
        n_rows = len(table)  # `predict` may change its table.
        outputs = output_matrix(self.model([table], 1), n_rows)
        if outputs.shape[1] != self.width:
            raise ValueError(
                f"The model gave {self.width} output(s) for each row, and then {outputs.shape[1]}. "
                "It must give the same ones for any rows."
            )
        return outputs.cpu().double()

    def _check_finite(self, lines: np.ndarray, outputs: Tensor) -> None:
        if not (finite := outputs.isfinite().all(1)).all():
            row = self._cells.mix(lines[[int(finite.byte().argmin())]])
            raise ValueError(
                "The model gave NaN or infinity for this row. It must accept any mix of the cells "
                f"of rows and background; put columns that belong together in `groups`.\n{row}"
            )

    def _check_untouched(self, pooled: Tensor) -> None:
        retyped = self._cells.retyped
        for start, table in self._cells.untouched(self.batch_size):
            try:
                outputs = self._predict(table)
            except Exception:
                if not retyped:
                    raise
                continue  # The model takes only the type of the other table.
            if not self._agree(outputs, pooled[start : start + len(outputs)], self._seen):
                raise ValueError(
                    f"rows and background differ in the type of the column {listed(retyped)}, and "
                    "predict gives other outputs once that is the same. Give both tables the "
                    "type that the model was trained on, with `astype` or `cat.set_categories`."
                    if retyped
                    else _READS_OTHER_ROWS
                )

    def _check_alone(self, lines: np.ndarray, outputs: Tensor) -> None:
        """Rows are stacked and equal ones are predicted once, so none may affect another."""
        some = [len(lines) // 2, len(lines) - 1]
        seen = torch.cat([self._seen, outputs.to(self._seen.dtype)])
        if not self._agree(self._run(lines[some]), outputs[some], seen):
            raise ValueError(_READS_OTHER_ROWS)

    def _agree(self, first: Tensor, second: Tensor, seen: Tensor) -> bool:
        """The slack is that of a GPU, which a function may hide."""
        is_half = self.model.half_precision
        return agree(first, second, seen, is_half, slack=1 if is_half else 20)
