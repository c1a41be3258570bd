"""What a causal model consists of, and how one of its variables is drawn."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..explanation import subjects
from ._ancestry import Name
from ._columns import Column
from ._graph import CausalGraph
from ._regression import Record, Regression

CHECK_DRAWS = 2**14  # behind the report's `drawn_mean`

Mechanisms = dict[Name, Any]  # each an `Equation`, a `Regression` or `Fitted`


class Amendment(NamedTuple):
    """A missing arrow, and the mechanisms that change if it is added."""

    cause: Name
    effect: Name
    mechanisms: Mechanisms


@dataclass
class Model:
    graph: CausalGraph
    columns: dict[Name, Column] = field(default_factory=dict)
    mechanisms: Mechanisms = field(default_factory=dict)
    report: dict[Name, Record] = field(default_factory=dict)  # empty unless it was fitted
    refits: list[Mechanisms] = field(default_factory=list)
    missing_arrows: list[subjects.MissingArrow] | None = None  # None unless the graph was checked
    amendments: list[Amendment] = field(default_factory=list)  # the strongest first

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.report else torch.get_default_dtype()

    def refitted(self) -> list["Model"]:
        return [replace(self, mechanisms=mechanisms) for mechanisms in self.refits]

    def amended(self, amendment: Amendment) -> "Model":
        graph = self.graph._with_edge(amendment.cause, amendment.effect)
        return replace(self, graph=graph, mechanisms=self.mechanisms | amendment.mechanisms)


class Variable:
    """Draws a variable's codes from those of `reads`, its parents, and the noise of `sources`."""

    batch_size = 16_384

    def __init__(self, model: Model, name: Name) -> None:
        self.model, self.name, self.column = model, name, model.columns[name]
        self.reads, self.sources = model.graph.parents(name), (*model.graph._hidden(name), name)

    def __call__(self, parents: list[Tensor], sources: list[Tensor], mean: bool = False) -> Tensor:
        model, mechanism = self.model, self.model.mechanisms[self.name]
        if isinstance(mechanism, Regression):
            codes = mechanism.draw(parents, sources, mean)
        else:
            pairs = zip(self.reads, parents, strict=True)
            inputs = [model.columns[name].standardise(x).to(model.dtype) for name, x in pairs]
            codes = self.column.restore(mechanism.draw(inputs, sources, mean))
        return codes if mean else self.column.conform(codes, sources[-1])
