"""Fit a model: score the candidates, test the graph, check the draws, and refit."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._ancestry import Name
from ._checks import check_parents, check_rows, complete_rows, inseparable, mismatch, spread
from ._columns import Column
from ._graph import CausalGraph
from ._independence import missing_arrows
from ._latent import LatentModels
from ._means import LEARNERS
from ._mechanisms import normal_quantiles
from ._model import CHECK_DRAWS, Amendment, Model, Variable
from ._regression import Regression, Regressions

MECHANISMS = (*LEARNERS, "flow")
MAX_SHIFT = 1 / 3  # of a mean's held-out error, whose square then grows by a ninth
DETERMINED = 0.9999  # the R² at which a curved mean leaves no noise

Candidates = Regressions | LatentModels


class Fitting:
    """`data` holds each variable's codes, with NaN for a gap, and `kinds` the user's choices."""

    def __init__(
        self,
        graph: CausalGraph,
        columns: dict[Name, Column],
        data: Mapping[Name, np.ndarray],
        kinds: Mapping[Name, str],
        seed: int,
    ) -> None:
        self.graph, self.data, self.kinds, self.seed = graph, data, kinds, seed
        self.model = Model(graph, columns)
        self.candidates: dict[Name, Candidates] = {}  # The members of a district share theirs.

    def run(self, n_refits: int, advance: Callable[[int], object]) -> Model:
        """`advance` counts each variable twice: for its fit, and for its refits."""
        graph, model = self.graph, self.model
        for name in graph.variables:
            self._check_table(name)
        for name in graph.variables:
            if name not in self.candidates:
                candidates = self._candidates(graph, name, self.kinds)
                self.candidates |= dict.fromkeys(graph._district(name), candidates)
                self._adopt(candidates)
            self._check_determined(name)
            advance(1)
        residuals = {
            name: candidates.residuals(len(self.data[name]))
            for name, candidates in self.candidates.items()
            if isinstance(candidates, Regressions)
        }
        model.missing_arrows = missing_arrows(graph, model.columns, self.data, residuals)
        while failure := self._first_failure():
            self._replace(*failure)
        model.refits = [{} for _ in range(n_refits)]
        for name in graph.variables:
            if n_refits and name not in model.refits[0]:
                refits: list[Any] = self.candidates[name].refits(n_refits)
                model.refits = [old | new for old, new in zip(model.refits, refits, strict=True)]
            advance(1)
        for arrow in model.missing_arrows:
            self._amend(arrow.cause, arrow.effect)
            self._amend(arrow.effect, arrow.cause)
        return model

    def _candidates(self, graph: CausalGraph, name: Name, kinds: Mapping[Name, str]) -> Candidates:
        columns, kinds = self.model.columns, {n: kinds[n] for n in graph._district(name)}
        seed = self.seed % 2**64, self.graph.variables.index(name)
        if len(kinds) > 1 or kinds[name] == "flow":
            return LatentModels(graph, columns, self.data, kinds, seed)
        parents = [columns[parent] for parent in graph.parents(name)]
        return Regressions(columns[name], parents, self.data, kinds[name], seed)

    def _adopt(self, candidates: Candidates) -> None:
        self.model.mechanisms |= candidates.mechanisms()
        self.model.report |= candidates.report()

    def _replace(self, name: Name, failure: str) -> None:
        candidates = self.candidates[name]
        kind = candidates.ranking.pop(0)
        if not candidates.ranking:
            remedy = "Look for wrong cells, or take its logarithm."
            remedy = remedy if self.kinds[name] == "auto" else "Leave its mechanism to 'auto'."
            raise ValueError(
                f"No mechanism fits {name!r}. The last was {kind!r}: {failure}. {remedy}"
            )
        self._adopt(candidates)

    def _amend(self, cause: Name, effect: Name) -> None:
        """Fit each variable with its strongest missing arrow now, since the rows are not kept."""
        is_done = any(effect == amendment.effect for amendment in self.model.amendments)
        if is_done or effect in self.graph.ancestors(cause):
            return
        kind = self.candidates[effect].ranking[0].replace("observed", "linear")
        kinds = dict.fromkeys(self.graph._district(effect), kind)
        if kind == "linear" and self.kinds[effect] == "auto" and len(kinds) == 1:
            kinds[effect] = "smooth"  # The new parent's effect may be curved.
        candidates = self._candidates(self.graph._with_edge(cause, effect), effect, kinds)
        self.model.amendments.append(Amendment(cause, effect, candidates.mechanisms()))

    def _observed(self, name: Name) -> list[np.ndarray]:
        """The variable and its parents, in the rows that have them all."""
        names = [name, *self.graph.parents(name)]
        rows = complete_rows(self.data, names)
        return [self.data[each][rows] for each in names]

    def _check_table(self, name: Name) -> None:
        graph, district = self.graph, self.graph._district(name)
        read = list(dict.fromkeys(n for each in district for n in (each, *graph.parents(each))))
        check_rows(len(complete_rows(self.data, read)), read)
        parents = [self.model.columns[parent] for parent in graph.parents(name)]
        check_parents(name, parents, self._observed(name)[1:])

    def _check_determined(self, name: Name) -> None:
        """Refuse a parent that is a curved function of the others, such as their product."""
        parents = self.graph.parents(name)
        for parent in parents:
            record, sources = self.model.report[parent], self.graph.parents(parent)
            is_exact = record["mechanism"] != "linear" and record.get("r2", 0) > DETERMINED
            if is_exact and set(sources) <= set(parents):
                raise inseparable(name, parent, sources)

    @torch.no_grad()
    def _first_failure(self) -> tuple[Name, str] | None:
        """Draw the whole model, and compare each variable with the table."""
        graph, model, drawn = self.graph, self.model, dict[Name, Tensor]()
        keys = graph.variables + graph.confounders
        points = torch.quasirandom.SobolEngine(len(keys), scramble=True, seed=0).draw(CHECK_DRAWS)
        noise = dict(zip(keys, normal_quantiles(points).float().T, strict=True))
        for name in graph.variables:
            variable, record = Variable(model, name), model.report[name]
            if record["loses"]:
                return name, "it predicts held-out rows worse than a constant does"
            inputs = [drawn[p] for p in variable.reads], [noise[s] for s in variable.sources]
            (observed, *parents), ancestors = self._observed(name), graph.ancestors(name)
            has_gaps = any(np.isnan(self.data[each]).any() for each in (name, *ancestors))
            if ancestors and not has_gaps:
                self._keep_mean(variable, *inputs)
            drawn[name] = compared = variable(*inputs)
            # Gaps and a wrong graph make the drawn parents unlike the table's, so it gets those.
            is_upset = has_gaps or any(a.effect in ancestors for a in model.missing_arrows or ())
            if is_upset:
                rows = np.arange(CHECK_DRAWS) * len(observed) // CHECK_DRAWS
                compared = variable([torch.tensor(codes[rows]) for codes in parents], inputs[1])
            # The table's parents do not go with fresh hidden causes.
            is_comparable = not (is_upset and graph._hidden(name))
            if is_comparable and (how := mismatch(variable.column, compared.numpy(), observed)):
                return name, how
            if not variable.column.categories:
                for prefix, values in ("", observed), ("drawn_", drawn[name].numpy()):
                    record[f"{prefix}mean"] = float(values.mean())
                    record[f"{prefix}spread"] = spread(values)
        return None

    def _keep_mean(self, variable: Variable, parents: list[Tensor], sources: list[Tensor]) -> None:
        """Shift its draws towards the table's mean, so that errors do not add up along a path."""
        mechanism, record = self.model.mechanisms[variable.name], self.model.report[variable.name]
        if isinstance(mechanism, Regression) and mechanism.noise:
            most = MAX_SHIFT * variable.column.scale * max(1 - record["r2"], 0) ** 0.5
            gap = variable.column.center - float(variable(parents, sources, mean=True).mean())
            record["shift"] = mechanism.shift = float(np.clip(mechanism.shift + gap, -most, most))
