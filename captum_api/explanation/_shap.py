"""An explanation in the form that shap's plots take."""

from typing import Any

import numpy as np

from .._base import Cell, cell_text, check_choice
from ._values import Values


def to_shap(explanation: Values, rule: str, names: list[str], rows: list[list[Cell]] | None) -> Any:
    values = _values(explanation, rule)
    try:
        import shap
    except ImportError as error:
        raise ImportError("to_shap needs shap. Install it with `pip install shap`.") from error
    data = shown = None
    if rows is not None:
        cells = np.array(rows, dtype=object).reshape(-1, values.shape[-1])
        data, shown = (np.stack(side, 1) for side in zip(*map(_for_plots, cells.T), strict=True))
    return shap.Explanation(
        values.movedim(-1, 1).cpu().double().numpy().copy(),  # shap has the outputs last
        base_values=explanation.baseline_output.cpu().double().numpy().copy(),
        data=data,
        display_data=shown,
        feature_names=names,
    )


def _values(explanation: Values, rule: str) -> Any:
    check_choice("rule", rule, dict.fromkeys(("shapley", "api", explanation.rule)))
    if rule == "shapley" and explanation.shapley is not None:
        return explanation.shapley
    if rule == explanation.rule:
        return explanation.values
    solo, positive, negative = explanation.solo, explanation.positive, explanation.negative
    if rule == "api" and solo is not None and positive is not None and negative is not None:
        sides = explanation.direction
        return solo + (
            positive if sides is None else positive.where(sides[..., None] > 0, negative)
        )
    raise ValueError(
        f"This explanation holds no values of the rule {rule!r}. Call to_shap({explanation.rule!r})"
        f", or explain with rule={rule!r}."
    )


def _for_plots(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers, by which shap colours and places points, and labels. Text becomes its rank."""
    if not any(isinstance(cell, str) for cell in column):
        return column.astype(float), column
    labels = np.array([cell_text(cell) for cell in column], dtype=object)
    return np.unique(labels, return_inverse=True)[1].astype(float), labels
