"""do-Shapley behind Captum's `attribute`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from captum.attr import Attribution
from captum.log import log_usage
from torch import Tensor
from tqdm import tqdm

from .._base import Cell, listed, plain_cells, settle_seed
from ..estimators import Settings
from ..explanation import Explanation, Layout, among_all, subjects
from ._ancestry import Name
from ._columns import encode_rows, select
from ._findings import add_findings
from ._model import Model
from ._outcomes import ModelOutcome, Outcome, VariableOutcome
from ._scm import EXTRAPOLATE, StructuralCausalModel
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
            self._outcome(scm._model, target)  # a wrong one is refused now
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
        backups: bool | float | None = None,
        allow_extrapolation: bool = False,
        seed: int | None = None,
        show_progress: bool = False,
    ) -> Explanation:
        """Explain each row.

        `margin` covers the fit, the draws and the walks; `std_error` only the last two. A model
        that was fitted with `n_refits=0` gives no margin. Where the table contradicted the graph,
        the result says so first, and has `missing_arrows` and `amended_values`. Where the rows
        hold the observed outcome y, `unexplained` is y − ν(all).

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
                samples. Any estimator but `"gradient"` can be named.
            max_evaluations: The budget of coalitions for one row, 10,000 by default.
            n_samples: The number of walks when sampling, in place of as many as the budget buys.
            pairs: Whether to keep the interactions of each pair.
            evidence: True or a share, to find the sets of features whose setting is enough for the
                change in the outcome, and those without which it is lost. They come from the
                first fit, not from the refits.
            backups: True or a share, to find the features that matter only once others are not
                set, as a cause does behind its effect. They too come from the first fit.
            allow_extrapolation: Whether to explain a row with a value more than one standard
                deviation beyond the fitted data. Otherwise such a row is an error, or gets NaN
                where other rows can be explained.
            seed: An integer leaves the global generator alone; `None` draws from it. For one seed,
                a row's result does not depend on the other rows.
            show_progress: Whether to show a bar on standard error.
        """
        settings = Settings(
            rule=rule,
            estimator=estimator,
            direction=direction,
            n_samples=n_samples,
            max_evaluations=10_000 if max_evaluations is None else max_evaluations,
            pairs=pairs,
            evidence=evidence,
            backups=backups,
            seed=(seed := settle_seed(seed)),
        )
        tuple_input = isinstance(rows, tuple) and len(rows) == 1  # as Captum's wrappers pass it
        rows = rows[0] if tuple_input else rows
        model, target = self._scm._model, self._target if target is None else target
        outcome = self._outcome(model, target)
        ancestry = model.graph._ancestry(outcome.reads)
        route = find_route(ancestry, settings, n_draws, capped=max_evaluations is not None)
        causes = ancestry.names
        frame = self._as_frame(rows, causes)
        codes = encode_rows(model.columns, frame, causes)
        is_near = torch.ones(len(codes), dtype=torch.bool)
        is_near = is_near if allow_extrapolation else self._near_rows(codes, causes)
        like = rows if isinstance(rows, Tensor) else torch.empty(0, dtype=torch.float32)
        placed = partial(self._for_user, is_near=is_near, like=like)

        simulation, refitted = Simulation(model, outcome, int(n_draws), seed), []
        total = route.plan.evaluations * int(is_near.sum()) * (1 + len(model.refits))
        label = f"{self.get_name()} attribution"
        with tqdm(total=total, desc=label, unit=" coalitions", disable=not show_progress) as bar:
            fields = solve(simulation, route, codes[is_near], bar.update)
            for refit in model.refitted():
                alike = simulation.under(refit, self._outcome(refit, target))
                refitted.append(solve(alike, route, codes[is_near], bar.update)["values"])
        fields = {key: placed(value, causes) for key, value in fields.items()}
        if isinstance(outcome, VariableOutcome) and outcome.name in frame.columns:
            observed = outcome.observed(select(frame, [outcome.name])[outcome.name])
            fields["unexplained"] = observed.to(fields["output"]) - fields["output"]
        arrow, amended = self._amended(frame[is_near.numpy()], causes, target, settings, n_draws)
        layout = Layout.of_rows(len(frame), len(self.feature_names), like.device)
        explanation = Explanation(
            **fields,
            feature_names=[str(name) for name in self.feature_names],
            layout=replace(layout, tuple_input=tuple_input),
            subject=subjects.Outcome(
                feature_values=self._cells(frame),
                is_fitted=bool(model.report),
                refit_values=torch.stack([placed(v, causes) for v in refitted], 1)
                if refitted
                else None,
                missing_arrows=model.missing_arrows,
                added_arrow=arrow,
                amended_values=amended and placed(*amended),
            ),
            rule=rule,
            target=outcome.target,
            target_name=outcome.label,
        )
        if not (settings.evidence or settings.backups):
            return explanation
        positions = [self.feature_names.index(name) for name in causes]
        return add_findings(explanation, simulation, codes, positions, settings)

    def _amended(
        self, frame: pd.DataFrame, causes: list[Name], target: Any, settings: Settings, n_draws: int
    ) -> tuple[tuple[Name, Name] | None, tuple[Tensor, list[Name]] | None]:
        """The strongest missing arrow that can move the values; those values, and their causes."""
        for amendment in self._scm._model.amendments:
            if amendment.effect not in (*causes, self._variable):
                continue
            model = self._scm._model.amended(amendment)
            outcome = self._outcome(model, target)
            ancestry = model.graph._ancestry(outcome.reads)
            try:  # The rows may lack a new cause, and the budget may be too small for it.
                codes = encode_rows(model.columns, frame, ancestry.names)
                route = find_route(ancestry, settings, n_draws, capped=False)
            except ValueError:
                continue
            if not model.graph._ancestry(self._reads).unidentifiable(model.graph.confounders):
                simulation = Simulation(model, outcome, int(n_draws), settings.seed or 0)
                values = solve(simulation, route, codes, lambda _: None)["values"]
                return amendment[:2], (values, ancestry.names)
        return None, None

    def _cells(self, frame: pd.DataFrame) -> list[list[Cell]]:
        given = frame.loc[:, ~frame.columns.duplicated()]
        columns = [
            plain_cells(given[name]) if name in given else [None] * len(given)
            for name in self.feature_names
        ]
        return [list(row) for row in zip(*columns, strict=True)]

    def _outcome(self, model: Model, target: Any) -> Outcome:
        if self._variable is None:
            return ModelOutcome(model, self.forward_func, self._reads, target)
        return VariableOutcome(model, self._variable, target)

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

    def _near_rows(self, codes: Tensor, causes: list[Name]) -> Tensor:
        """Which rows are like the fitted data. The others are refused."""
        is_near, first = torch.ones(len(codes), dtype=torch.bool), ""
        for name, values in zip(causes, codes.T, strict=True):
            column = self._scm._columns[name]
            if (is_far := column.is_far(values)).any() and not first:
                row = int(is_far.nonzero()[0])
                first = f"In row {row}, {column.describe_far(values[row])}."
            is_near &= ~is_far
        if not is_near.any():
            raise ValueError(f"{first} {EXTRAPOLATE}")
        if first:
            count = f"{int((~is_near).sum())} of {len(codes)} rows are not explained, and get NaN."
            warnings.warn(f"{count} {first} {EXTRAPOLATE}", stacklevel=3)
        return is_near

    def _for_user(self, field: Any, causes: list[Name], is_near: Tensor, like: Tensor) -> Any:
        """With 0 for other features and NaN for refused rows, in the rows' device and precision."""
        if not isinstance(field, Tensor):
            return field
        positions = torch.tensor(pd.Index(self.feature_names).get_indexer(causes))
        field = among_all(field, positions, len(self.feature_names), first_dim=1)
        is_number = field.is_floating_point()  # Otherwise it is the direction.
        whole = field.new_full((len(is_near), *field.shape[1:]), torch.nan if is_number else 1)
        whole[is_near] = field
        return (whole.float() if is_number and like.dtype != torch.float64 else whole).to(
            like.device
        )


def _checked_reads(scm: StructuralCausalModel, outcome: Any, reads: Any) -> list[Name]:
    """The variables whose distribution is explained."""
    if callable(outcome):
        advice = "If the model reads a column that has no arrow, name it in the graph's variables=."
        names = [] if reads is None else scm.graph._known(reads, "reads", advice)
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
