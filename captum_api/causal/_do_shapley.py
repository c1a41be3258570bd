"""do-Shapley behind Captum's `attribute`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from captum.attr import Attribution
from captum.log import log_usage
from torch import Tensor
from tqdm import tqdm

from .._base import Cell, check_choice, listed, plain_cells, settle_seed
from ..estimators import Settings
from ..explanation import Explanation, Layout, subjects
from ._ancestry import Name
from ._columns import check_complete, select
from ._evidence import add_evidence
from ._outcomes import ModelOutcome, Outcome, VariableOutcome
from ._scm import StructuralCausalModel
from ._simulation import Simulation
from ._solving import find_route, solve


class DoShapley(Attribution):
    r"""Shapley values of the game $\nu(S) = E[Y \mid do(S = x_S)]$.

    The features in S are set to the row's values and the rest follow the causal model, so a cause
    gets credit for what it changes downstream.

    Args:
        scm: The causal model.
        outcome: The name of a variable, or a model. A torch module gets a (rows, reads) tensor in
            the original units, on its own device. Any other function gets a DataFrame with the
            original categories, as a scikit-learn pipeline's `predict_proba` expects.
        reads: The variables that the model reads, in its order.
        target: The number of the model's output, or the variable's category whose probability is
            explained. Of two categories of text, the default is the second.
        allow_unidentifiable: Whether to go on although the data cannot determine some variable's
            effect. The result then depends on which of several equally good models was fitted.

    Attributes:
        feature_names: All variables but the outcome, in the order of the results' columns.

    Example:
        >>> from captum_api.causal import CausalGraph
        >>> equations = {
        ...     "a": lambda parents, noise: noise,
        ...     "b": lambda parents, noise: 2 * parents["a"] + noise,
        ...     "y": lambda parents, noise: 3 * parents["b"] + noise,
        ... }
        >>> graph = CausalGraph([("a", "b"), ("b", "y")])
        >>> method = DoShapley(StructuralCausalModel.from_equations(graph, equations), "y")
        >>> method.attribute(torch.tensor([[1.0, 4.0]]), seed=0).round(decimals=1)
        tensor([[3., 9.]])
    """

    def __init__(
        self,
        scm: StructuralCausalModel,
        outcome: Name | Callable[..., Any],
        *,
        reads: Iterable[Name] | None = None,
        target: Any = None,
        allow_unidentifiable: bool = False,
    ) -> None:
        if not isinstance(scm, StructuralCausalModel):
            raise TypeError(f"scm is a {type(scm).__name__}. Pass a StructuralCausalModel.")
        scm._check_ready()
        super().__init__(outcome if callable(outcome) else scm.sample)
        self._scm, self._target = scm, target
        self._variable = None if callable(outcome) else outcome
        self._reads = _checked_reads(scm, outcome, reads)
        self.feature_names = [name for name in scm.graph.variables if name != self._variable]
        if self._variable is not None and target is not None:
            self._outcome(scm, target)  # a wrong one is refused now
        unidentifiable = scm.graph._ancestry(self._reads).unidentifiable(scm.graph.confounders)
        if unidentifiable and not allow_unidentifiable:
            raise ValueError(
                f"The effect of {listed(unidentifiable)} on the outcome is not identifiable: data "
                "cannot tell it from that of a hidden confounder. Measure the confounder or a "
                "mediator, or pass allow_unidentifiable=True for a result without a guarantee."
            )

    @log_usage()
    def attribute(self, rows: Any, **options: Any) -> Any:
        """The values of `explain`, which takes the same arguments: a (B, n) tensor."""
        return self.explain(rows, **options).to_attribution()

    def explain(
        self,
        rows: Any,
        *,
        rule: str = "shapley",
        direction: str = "auto",
        target: Any = None,
        n_draws: int = 1000,
        estimator: str = "auto",
        max_evaluations: int | None = None,
        n_samples: int | None = None,
        pairs: bool = False,
        evidence: bool | float | None = None,
        seed: int | None = None,
        show_progress: bool = False,
    ) -> Explanation:
        """Explain each row.

        `std_error` covers the draws and the walks, so it is a sampling error only. That of the
        fit is usually far larger: `fit_error` holds it if the model was fitted with `n_refits`.
        Where the rows hold the observed outcome y, `unexplained` is y − ν(all).

        Args:
            rows: A DataFrame, one row of it, or a (B, n) tensor in the order of `feature_names`.
                Only the outcome's ancestors are read; other features get exactly 0.
            rule: `"shapley"`, or `"api"` for Aggregated Positive Interactions in the same game.
            direction: The side that API shows: `"up"`, `"down"`, or that to which each outcome
                moved.
            target: Replaces the constructor's.
            n_draws: The draws for each coalition, rounded up to fill 20 equal groups. Times
                the outcome and its ancestors, they may be at most 500 million.
            estimator: `"auto"` is `"exact"` where that fits `max_evaluations`, and otherwise
                `"difference"`, which samples walks, or for API of many variables `"flips"`.
            max_evaluations: The budget of coalitions for one row, 10,000 by default.
            n_samples: The number of walks when sampling, in place of as many as the budget buys.
            pairs: Whether to keep the interactions of each pair.
            evidence: True or a share, to find the sets of features whose setting is enough for the
                change in the outcome, and those without which it is lost. They come from the
                first fit, not from the refits.
            seed: An integer leaves the global generator alone; `None` draws from it. For one seed,
                a row's result does not depend on the other rows.
            show_progress: Whether to show a bar on standard error.
        """
        check_choice("estimator", estimator, ("auto", "exact", "difference", "flips"))
        seed = settle_seed(seed)
        settings = Settings(
            rule=rule,
            estimator=estimator,
            direction=direction,
            n_samples=n_samples,
            max_evaluations=10_000 if max_evaluations is None else max_evaluations,
            pairs=pairs,
            evidence=evidence,
            seed=seed,
        )
        tuple_input = isinstance(rows, tuple) and len(rows) == 1  # as Captum's wrappers pass it
        rows = rows[0] if tuple_input else rows
        target = self._target if target is None else target
        outcome = self._outcome(self._scm, target)
        ancestry = self._scm.graph._ancestry(outcome.reads)
        route = find_route(ancestry, settings, n_draws, capped=max_evaluations is not None)
        causes = ancestry.names
        frame = self._as_frame(rows, causes)
        codes, observed = self._encode(frame, causes), None
        if isinstance(outcome, VariableOutcome) and outcome.name in frame.columns:
            observed = outcome.observed(select(frame, [outcome.name])[outcome.name])

        def simulate(scm: StructuralCausalModel) -> Simulation:
            """With the same draws and walks for every model, only their fits differ."""
            return Simulation(scm, self._outcome(scm, target), int(n_draws), seed)

        simulation, refits = simulate(self._scm), self._scm._refitted()
        total = route.plan.evaluations * len(codes) * (1 + len(refits))
        label = f"{self.get_name()} attribution"
        with tqdm(total=total, desc=label, unit=" coalitions", disable=not show_progress) as bar:
            fields = solve(simulation, route, codes, bar.update)
            refitted = [solve(simulate(scm), route, codes, bar.update)["values"] for scm in refits]
        fields["unexplained"] = None if observed is None else observed - fields["output"]
        like = rows if isinstance(rows, Tensor) else torch.empty(0, dtype=torch.float32)
        layout = Layout.of_rows(len(frame), len(self.feature_names), like.device)
        refitted = [self._for_user(values, causes, like) for values in refitted]
        explanation = Explanation(
            **{key: self._for_user(value, causes, like) for key, value in fields.items()},
            feature_names=[str(name) for name in self.feature_names],
            layout=replace(layout, tuple_input=tuple_input),
            subject=subjects.Outcome(
                feature_values=self._cells(frame),
                refit_values=torch.stack(refitted, 1) if refits else None,
            ),
            rule=rule,
            target=outcome.target,
            target_name=outcome.label,
        )
        if not settings.evidence:
            return explanation
        positions = [self.feature_names.index(name) for name in causes]
        return add_evidence(explanation, simulation, codes, positions, settings)

    def _cells(self, frame: pd.DataFrame) -> list[list[Cell]]:
        given = frame.loc[:, ~frame.columns.duplicated()]
        columns = [
            plain_cells(given[name]) if name in given else [None] * len(given)
            for name in self.feature_names
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    def _outcome(self, scm: StructuralCausalModel, target: Any) -> Outcome:
        if self._variable is None:
            return ModelOutcome(scm, self.forward_func, self._reads, target)
        return VariableOutcome(scm, self._variable, target)

    def _as_frame(self, rows: Any, causes: list[Name]) -> pd.DataFrame:
        if isinstance(rows, Tensor):
            rows = rows.detach().cpu().double().numpy()
        if isinstance(rows, np.ndarray):
            if rows.ndim != 2 or rows.shape[1] != len(self.feature_names):
                raise ValueError(
                    f"The rows have shape {rows.shape}. Pass (B, {len(self.feature_names)}), with "
                    f"the columns {listed(self.feature_names)}, or a DataFrame."
                )
            numbers = dict(zip(self.feature_names, rows.astype(float).T, strict=True))
            columns = {c: self._scm._columns[c].from_numbers(numbers[c]) for c in causes}
            rows = pd.DataFrame(columns, index=range(len(rows)))
        elif isinstance(rows, pd.Series | Mapping):
            is_one_row = all(np.ndim(value) == 0 for _, value in rows.items())
            rows = pd.DataFrame([dict(rows)] if is_one_row else rows)
        if not isinstance(rows, pd.DataFrame):
            raise TypeError(f"The rows are a {type(rows).__name__}. Pass a DataFrame or a tensor.")
        if len(rows) == 0:
            raise ValueError("There are no rows to explain. Pass at least one.")
        return rows

    def _encode(self, frame: pd.DataFrame, causes: list[Name]) -> Tensor:
        check_complete(select(frame, causes), "leave those rows out with `dropna()`")
        codes = torch.zeros(len(frame), len(causes), dtype=torch.float64)
        for position, name in enumerate(causes):
            codes[:, position] = self._scm._columns[name].encode(frame[name])
            self._scm._columns[name].warn_if_far(codes[:, position])
        return codes

    def _for_user(self, field: Any, causes: list[Name], like: Tensor) -> Any:
        """A tensor with 0 for the other features, where the rows are and as precise as they are."""
        if not isinstance(field, Tensor):
            return field
        positions = torch.tensor(pd.Index(self.feature_names).get_indexer(causes))
        for dim in range(1, field.ndim):
            shape = (*field.shape[:dim], len(self.feature_names), *field.shape[dim + 1 :])
            field = field.new_zeros(shape).index_copy(dim, positions, field)
        is_narrowed = like.dtype != torch.float64 and field.is_floating_point()
        return (field.float() if is_narrowed else field).to(like.device)


def _checked_reads(scm: StructuralCausalModel, outcome: Any, reads: Any) -> list[Name]:
    """The variables whose distribution is explained."""
    if callable(outcome):
        names = [] if reads is None else scm.graph._known(reads, "reads")
        if names and len(set(names)) == len(names):
            return names
        raise ValueError(
            f"reads is {reads!r}. Pass the variables that the model reads, each once, in its order."
        )
    if hasattr(outcome, "predict"):
        raise TypeError("The outcome is an estimator. Pass its `predict` or `predict_proba`.")
    if reads is not None:
        raise ValueError(f"`reads` is for a model, but the outcome is the variable {outcome!r}.")
    if scm.graph._known([outcome]) == list(scm.graph.variables):
        raise ValueError(f"The graph has no variable but {outcome!r}. Add its causes.")
    return [outcome]
