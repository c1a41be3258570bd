"""Calls `predict` on mixed rows, and picks the outputs to explain."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import check_count
from .._task import find_class, output_matrix
from ..game import Model
from ._cells import Cells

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
    """`target` is an output's position, a list with one for each row, or None for all outputs."""

    def __init__(
        self, predict: Any, model: Model, cells: Cells, target: Any, batch_size: int | None
    ) -> None:
        self.model, self._cells, self._calls, self._warned = model, cells, 0, False
        usual = FUNCTION_BATCH if model.module is None else MODULE_BATCH
        usual = max(1, min(usual, BATCH_CELLS // len(cells.names)))
        self.batch_size = usual if batch_size is None else check_count("batch_size", batch_size)

        ends = np.array([[0], [cells.n_rows]]).repeat(len(cells.names), axis=1)[: self.batch_size]
        with torch.no_grad():
            first = model([cells.mix(ends)], 1)
        self.width = output_matrix(first, len(ends)).shape[1]
        classes = getattr(getattr(predict, "__self__", None), "classes_", ())
        names = [str(name) for name in getattr(first, "columns", classes)]
        self._names = names if len(names) == self.width else None
        self.target = self._find(target)

    @property
    def fields(self) -> dict[str, Any]:
        """What an `Explanation` keeps of the target."""
        name = self._names[self.target] if self._names and isinstance(self.target, int) else None
        return {"target": self.target, "target_name": name}

    def __call__(self, lines: np.ndarray) -> Tensor:
        """All outputs in float64, (rows, width), for the table `Cells.mix(lines)`."""
        outputs = self._run(lines)
        if not (finite := outputs.isfinite().all(1)).all():
            row = self._cells.mix(lines[[int(finite.byte().argmin())]])
            raise ValueError(
                "The model gave NaN or infinity for a row that mixes cells of rows and background. "
                f"It must accept any such row; put columns that belong together in `groups`.\n{row}"
            )
        if len(lines) > 2 and not self._warned:
            self._calls += 1
            if self._calls.bit_count() == 1:  # The checks get rarer.
                self._check_alone(lines, outputs)
        return outputs

    @torch.no_grad()
    def _run(self, lines: np.ndarray) -> Tensor:
        outputs = output_matrix(self.model([self._cells.mix(lines)], 1), len(lines))
        if outputs.shape[1] != self.width:
            raise ValueError(
                f"The model gave {self.width} output(s) for each row, and then {outputs.shape[1]}. "
                "It must give the same ones for any rows."
            )
        return outputs.cpu().double()

    def _check_alone(self, lines: np.ndarray, outputs: Tensor) -> None:
        """Rows are stacked and equal ones are predicted once, so none may affect another."""
        some = [len(lines) // 2, len(lines) - 1]
        size, spread = outputs.abs().amax(0), outputs.amax(0) - outputs.amin(0)
        allowed = 0.03 * size.amax() if self.model.half_precision else 4e-3 * spread + 1e-5 * size
        if not ((self._run(lines[some]) - outputs[some]).abs() <= allowed).all():
            self._warned = True
            warnings.warn(
                "The model gives a row another output among other rows, so these values are not "
                "reliable. It is random, as with dropout before model.eval(), or it uses "
                "statistics of the whole table, such as a column's mean. Fix those beforehand.",
                stacklevel=2,
            )

    def _find(self, target: Any) -> int | list[int] | None:
        names = self._names or [str(position) for position in range(self.width)]
        if target is None:
            return None
        if np.ndim(target := target.tolist() if hasattr(target, "tolist") else target) == 0:
            is_from_end = isinstance(target, int) and -self.width <= target < 0
            return target % self.width if is_from_end else find_class(target, names, "target")
        if len(target) != self._cells.n_rows:
            raise ValueError(
                f"target has {len(target)} labels for {self._cells.n_rows} row(s). Pass one "
                "position or class name, or a list with one for each row."
            )
        return [find_class(label, names, "target") for label in target]
