"""The structural causal model."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from .._base import check_choice, check_count, listed, settle_seed
from ._ancestry import Name
from ._checks import check_rows
from ._columns import Column, check_complete, describe, select
from ._file import read_model, write_model
from ._fitting import MECHANISMS, Fitting
from ._graph import CausalGraph
from ._mechanisms import Equation
from ._model import Model, Variable

MAX_NUMBERS = 500_000_000  # draws × variables, which are held at once
REPORT_COLUMNS = ["mechanism", "r2", "accuracy", "log_likelihood", *MECHANISMS]
REPORT_COLUMNS += ["mean", "drawn_mean", "spread", "drawn_spread", "shift"]
EXTRAPOLATE = "Pass allow_extrapolation=True for a result that the data do not support."
UNCHECKED = "No table can check an arrow's direction, or rule out hidden causes."


class Report(pd.DataFrame):
    """A table that ends on what it cannot show. What is taken from it is a plain DataFrame."""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{UNCHECKED}"

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_() or ''}<p>{UNCHECKED}</p>"


class StructuralCausalModel:
    """One mechanism for each variable of a graph, which together answer any intervention.

    Get the mechanisms with `fit`, `from_equations` or `load`.

    Args:
        graph: A `CausalGraph`, or the edges of one.

    Attributes:
        unused_columns: The columns that `fit` was given and that are not in the graph.

    Example:
        >>> graph = CausalGraph([("a", "b")])
        >>> scm = StructuralCausalModel.from_equations(
        ...     graph, {"a": lambda parents, noise: noise, "b": lambda parents, _: 2 * parents["a"]}
        ... )
        >>> scm.sample(2, do={"a": 3.0})["b"].tolist()
        [6.0, 6.0]
    """

    def __init__(self, graph: CausalGraph) -> None:
        self.graph = graph if isinstance(graph, CausalGraph) else CausalGraph(graph)
        self._model = Model(self.graph)
        self.unused_columns: list[Any] = []

    @classmethod
    def from_equations(
        cls, graph: CausalGraph, equations: Mapping[Name, Callable[[Any, Tensor], Any]]
    ) -> "StructuralCausalModel":
        """A model with known mechanisms.

        Args:
            graph: The graph.
            equations: For each variable, a function of `(parents, noise)` that gives its values.
                `parents` maps names to tensors with one entry for each draw, and `noise` is a
                standard normal tensor like them. A hidden confounder is standard normal too, and
                stands in `parents` under its pair, as in `parents["x", "y"]`.
        """
        scm = cls(graph)
        graph = scm.graph
        graph._known(equations)
        missing = [name for name in graph.variables if not callable(equations.get(name))]
        if missing:
            raise ValueError(f"There is no function of (parents, noise) for {listed(missing)}.")
        scm._model.columns = {name: Column(name) for name in graph.variables}
        scm._model.mechanisms = {
            name: Equation(name, graph.parents(name) + graph._hidden(name), equations[name])
            for name in graph.variables
        }
        return scm

    def fit(
        self,
        frame: pd.DataFrame,
        *,
        mechanism: str | Mapping[Name, str] = "auto",
        categorical: Iterable[Name] = (),
        drop_missing: bool = False,
        n_refits: int = 10,
        seed: int | None = None,
        show_progress: bool = True,
    ) -> "StructuralCausalModel":
        """Learn the mechanisms, check them and the graph against the table, and return this model.

        A mechanism whose draws are unlike the table, or that predicts worse than a constant, is
        replaced by the next best. If none is left, an error names the variable.

        Args:
            frame: Observations, with a column for each variable. Other columns are not used,
                and `unused_columns` names them.
            mechanism: `"linear"`, `"smooth"`, `"network"`, `"trees"`, `"flow"`, or `"auto"` to
                choose by how well the mean of held-out rows is predicted; or a dict of these for
                some variables.
            categorical: Columns of numbers to treat as categories. Text, bool, pandas categories
                and columns with two values always are.
            drop_missing: Whether each mechanism leaves out the rows that lack its own variable or
                a parent. Otherwise missing values are refused.
            n_refits: How many more models to fit, each to rows weighted at random. Their spread
                is the fit's part of an explanation's `margin`. With 0, explaining takes an
                eleventh of the time, and the result has no margin.
            seed: An integer leaves the global generator alone; `None` draws from it.
            show_progress: Whether to show a bar, and the unused columns, on standard error.
        """
        if not isinstance(mechanism, Mapping):
            mechanism = dict.fromkeys(self.graph.variables, mechanism)
        for name in self.graph._known(mechanism):
            check_choice("mechanism", mechanism[name], ("auto", *MECHANISMS))
        kinds = {name: mechanism.get(name, "auto") for name in self.graph.variables}
        categorical = self.graph._known(categorical, "categorical")
        if check_count("n_refits", n_refits, least=0) == 1:
            raise ValueError("n_refits is 1, and one refit shows no spread. Pass 0, or at least 2.")
        table = self._table(frame, drop_missing)
        unused = [name for name in frame.columns if name not in kinds]
        if unused and show_progress:
            print(f"Not in the graph, so not used: {listed(unused, 30)}", file=sys.stderr)
        columns, data = {}, {name: np.full(len(table), np.nan) for name in kinds}
        for name, values in table.items():
            known = values.notna().to_numpy()
            check_rows(known.sum(), [name])
            columns[name] = describe(name, values[known], name in categorical)
            data[name][known] = columns[name].encode(values[known]).numpy()
        fitting = Fitting(self.graph, columns, data, kinds, settle_seed(seed))
        bar = tqdm(total=2 * len(kinds), desc="Fitting", unit="step", disable=not show_progress)
        with bar, torch.inference_mode(False), torch.enable_grad():
            self._model, self.unused_columns = fitting.run(n_refits, bar.update), unused
        return self

    @property
    def report(self) -> pd.DataFrame:
        """How well each variable is fitted, on rows that were held out.

        The columns are the chosen `mechanism`; its `r2`, or its `accuracy` for categories; its
        `log_likelihood` for one row, in nats, and that of each kind which was tried; and the
        table's `mean` and `spread` (the mean distance from it) beside those of the model's draws,
        with the `shift` that brought their mean closer.
        Outside flows and hidden causes, a number's likelihood takes its errors to be normal.

        `missing_arrows` has the check of the graph. No table can check an arrow's direction, or
        rule out a hidden cause of two variables that an arrow joins.
        """
        self._check_fitted("has a report")
        records = [self._model.report[name] for name in self.graph.variables]
        index = pd.Index(self.graph.variables, name="variable")
        return Report(records, index=index, columns=REPORT_COLUMNS)

    @property
    def missing_arrows(self) -> pd.DataFrame:
        """The pairs that depend on each other in the table, where the graph says that they cannot.

        Each has a `cause` and an `effect`, though the arrow may run the other way or be a hidden
        cause; their partial `correlation`, by which they are sorted; and a `p_value` that allows
        for the number of tests.
        """
        if self._model.missing_arrows is None:
            raise ValueError("This model's graph was not checked against a table. Call `fit`.")
        columns = ["cause", "effect", "correlation", "p_value"]
        return pd.DataFrame(map(vars, self._model.missing_arrows), columns=columns)

    @property
    def categories(self) -> dict[Name, tuple[Any, ...]]:
        """The categories of each categorical variable. A tensor holds text as a position here."""
        return {name: c.categories for name, c in self._columns.items() if c.categories}

    @torch.no_grad()
    def sample(
        self,
        n_rows: int,
        do: Mapping[Name, Any] | None = None,
        *,
        allow_extrapolation: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Draw rows, with the variables in `do` set to the given values.

        For one seed, the noise is the same under every intervention. A value far outside the
        fitted data is refused, unless `allow_extrapolation`.
        """
        self._check_ready()
        check_draws("n_rows", n_rows, len(self.graph.variables))
        do = dict(do or {})
        codes = {name: self._set(name, do[name]).expand(n_rows) for name in self.graph._known(do)}
        for name, code in codes.items():
            if self._columns[name].is_far(code[0]) and not allow_extrapolation:
                raise ValueError(f"{self._columns[name].describe_far(code[0])}. {EXTRAPOLATE}")
        generator = torch.Generator().manual_seed(settle_seed(seed))
        noise = {
            key: torch.randn(n_rows, generator=generator, dtype=self._model.dtype)
            for key in self.graph.variables + self.graph.confounders
        }
        for name in self.graph.variables:
            if name not in do:
                draw = Variable(self._model, name)
                codes[name] = draw([codes[p] for p in draw.reads], [noise[s] for s in draw.sources])
        return pd.DataFrame({name: c.decode(codes[name]) for name, c in self._columns.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a fitted model and its refits to one safetensors file, atomically.

        It holds summaries of the columns, and none of the table's rows.
        """
        self._check_fitted("can be saved")
        write_model(path, self._model)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "StructuralCausalModel":
        """Read a file that `save` wrote. Nothing in it is run."""
        model = read_model(path)
        scm = cls(model.graph)
        scm._model = model
        return scm

    @property
    def _columns(self) -> dict[Name, Column]:
        return self._model.columns

    def _set(self, name: Name, value: Any) -> Tensor:
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if pd.api.types.is_list_like(value):
            raise TypeError(f"`do` takes one value for {name!r}, but got a {type(value).__name__}.")
        return self._columns[name].encode(pd.Series([value]))

    def _table(self, frame: pd.DataFrame, drop_missing: bool) -> pd.DataFrame:
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(
                f"`fit` takes a pandas DataFrame, but got a {type(frame).__name__}. Pass "
                "`pandas.DataFrame(values, columns=names)`."
            )
        frame = select(frame, self.graph.variables)
        if not drop_missing:
            check_complete(frame, "pass `drop_missing=True` to leave those rows out")
        return frame

    def _check_ready(self) -> None:
        if not self._model.mechanisms:
            raise ValueError("The model has no mechanisms. Call `fit`, or use `from_equations`.")

    def _check_fitted(self, what: str) -> None:
        if not self._model.report:
            raise ValueError(f"Only a model that `fit` has learnt from data {what}.")


def check_draws(name: str, count: int, n_variables: int, least: int = 1) -> int:
    if check_count(name, count, least) > (most := MAX_NUMBERS // n_variables):
        raise ValueError(
            f"{name} is {count:,}, and at most {most:,} draws of {n_variables} variable(s) are "
            "held in memory. Pass fewer."
        )
    return int(count)
