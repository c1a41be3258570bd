"""What is explained: a variable of the graph, or a model of some variables."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from .._base import listed
from .._task import output_matrix, weight_of
from ..game import Model as UsersModel
from ._ancestry import Name
from ._model import Model, Variable

MODULE_BATCH = 4096
FRAME_BATCH = 131_072  # scikit-learn has a large cost for each call


class VariableOutcome(Variable):
    """A variable's expectation, or the probability of one of its categories."""

    def __init__(self, scm: Model, name: Name, target: Any) -> None:
        super().__init__(scm, name)
        self.target, self.label = self._category(target), str(name)
        mean = scm.report.get(name, {}).get("drawn_mean")
        self.known_mean = None if mean is None else (mean, self.column.scale)
        self.worth = torch.arange(len(self.column.categories), dtype=torch.float64)
        if self.target is None:
            self.worth = self.column.to_numbers(self.worth)
        else:
            self.worth = (self.worth == self.target).double()
            self.label = f"P({name} = {self.column.categories[self.target]})"

    def __call__(self, parents: list[Tensor], sources: list[Tensor], mean: bool = True) -> Tensor:
        expected = super().__call__(parents, sources, mean)
        return expected @ self.worth if self.column.categories else expected

    def observed(self, values: pd.Series) -> Tensor:
        """The outcome as it was, on the scale of the explanation; NaN where it is missing."""
        known = values.notna().to_numpy()
        codes = self.column.encode(values[known])
        result = torch.full((len(values),), torch.nan, dtype=torch.float64)
        result[torch.tensor(known)] = self.worth[codes.long()] if self.column.categories else codes
        return result

    def _category(self, target: Any) -> int | None:
        categories = self.column.categories
        if target is None:
            if self.column.is_numeric:
                return None
            if len(categories) <= 2:
                return len(categories) - 1
        elif not categories:
            raise ValueError(f"{self.name!r} is a number and takes no target, but got {target!r}.")
        elif target in categories:
            return categories.index(target)
        raise ValueError(
            f"{self.name!r} has the categories {listed(categories)}, but the target is {target!r}. "
            "Pass the one whose probability to explain as the target."
        )


class ModelOutcome:
    """One output of a torch module, or of a function of a DataFrame."""

    sources, label, known_mean = (), None, None

    def __init__(self, scm: Model, model: Callable, reads: Sequence[Name], target: Any) -> None:
        if target is not None and not isinstance(target, Integral):
            raise TypeError(f"`target` is the number of the model's output, but got {target!r}.")
        self.model, self.reads = UsersModel(model, None), tuple(reads)
        self.target = None if target is None else int(target)
        self.columns = [scm.columns[name] for name in reads]
        self.batch_size = FRAME_BATCH if self.model.module is None else MODULE_BATCH
        if self.model.has_dropout:
            warnings.warn(
                "The model has dropout in training mode. Call model.eval().", stacklevel=4
            )

    def __call__(self, parents: list[Tensor], sources: list[Tensor]) -> Tensor:
        batches = zip(*(codes.split(self.batch_size) for codes in parents), strict=True)
        return torch.cat([self._pick(self.model([self._table(b)], 1), len(b[0])) for b in batches])

    def _table(self, parents: Sequence[Tensor]) -> Any:
        pairs, module = zip(self.columns, parents, strict=True), self.model.module
        if module is None:
            return pd.DataFrame({column.name: column.decode(codes) for column, codes in pairs})
        table = torch.stack([column.to_numbers(codes) for column, codes in pairs], dim=1)
        like = weight_of(module)
        return table.to(like.dtype).to(like.device)  # in this order, since MPS has no float64

    def _pick(self, output: Any, n_rows: int) -> Tensor:
        output = output_matrix(output, n_rows)
        width = output.shape[1]
        if (width > 1) if self.target is None else not -width <= self.target < width:
            raise ValueError(
                f"The model has {width} outputs, but the target is {self.target}. Pass `target=` "
                f"from 0 to {width - 1}."
            )
        return output[:, self.target or 0].cpu().double()


Outcome = VariableOutcome | ModelOutcome
