"""`explain_table`: what a table costs, and how many rows are explained at a time."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from .._task import task_settings, weight_of
from ..estimators import Plan, Preferences, Ranks, Settings, estimate, make_plan, with_findings
from ..explanation import Explanation, concatenate
from ._features import Groups, TableFeatures
from ._game import SplitGame, Table, TableGame
from ._predictor import Predictor, as_model
from .cells import gather

MOST_EXACT_FEATURES, MOST_FITTED_FEATURES = 10, 64
LEAST_WALKS, MOST_WALKS, WALKS_OF_BACKGROUND = 8, 64, 800
LARGE_BACKGROUND = 1000
VALUES_HELD = 2**20  # by an estimator at once, which bounds the memory


def explain_table(
    predict: Callable[..., Any],
    rows: Any,
    background: Any,
    *,
    target: Any = None,
    groups: Groups | None = None,
    rule: str = "api",
    feature_names: Iterable[str] | None = None,
    batch_size: int | None = None,
    show_progress: bool = False,
    **options: Any,
) -> Explanation:
    """Explain a model's output for each row of a table, by its columns.

    An absent feature takes its value from each background row in turn, and the outputs are
    averaged. A feature that a row shares with the whole background gets 0, and costs nothing. Up
    to 10 others, the default result is exact. Above that it comes from 8 walks, or from up to 64
    with fewer than 100 background rows. Under `rule="shapley"`, each background row has walks of
    its own, which gives far less error at the same cost.

    API shows the side to which each output moved from the background's. `direction="up"` or
    `"down"` shows one side for all rows.

    Args:
        predict: A function of a table, such as a pipeline's `predict_proba`. It gets the kind of
            table that `rows` is, with the same columns and types. A torch module gets a tensor.
        rows: The rows to explain: a DataFrame of pandas or polars with columns of any type,
            missing values included, one row of a pandas one, an array or a tensor.
        background: A sample of ordinary rows, such as 100 of the training set. A DataFrame's
            columns are matched by name, and those that `rows` lacks are ignored.
        target: The position of the output to explain, a class's label of a scikit-learn classifier,
            or a list with one of these for each row. An integer that could be either is refused,
            so write such a label as text. By default, every output is explained.
        groups: Columns that are one feature, by name, as in `{"place": ["lat", "lon"]}`. Each
            other column is a feature of its own.
        rule: `"api"` or `"shapley"`.
        feature_names: A name for each column of an array.
        batch_size: The most rows in one call of `predict`.
        show_progress: Whether to show a bar on standard error.
        options: `direction`, `estimator`, `n_samples`, `sampler`, `tolerance`, `seed`, `pairs`,
            `evidence`, `backups`, `max_evaluations` and `process_group`, as for the two classes'
            `explain`.

    Returns:
        Values of shape (rows, features), or (rows, outputs, features), in float64 on the CPU.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"age": [52], "job": ["pilot"]})
        >>> others = pd.DataFrame({"age": [30, 40], "job": ["cook", "pilot"]})
        >>> explain_table(lambda t: t.age + 10 * (t.job == "pilot"), rows, others).values.tolist()
        [[17.0, 5.0]]
    """
    with Ranks(options.get("process_group")).preparing():
        model = as_model(predict)
        like = None if model.module is None else weight_of(model.module)
        cells = gather(rows, background, feature_names, like)
        features = TableFeatures(cells, groups)
        table = Table(cells, features, Predictor(predict, model, cells, target, batch_size))
        game = TableGame(table, range(cells.n_rows))
        settings = task_settings(options, rule, _preferences(game.n_features, cells.n_background))
        if settings.screen:
            raise TypeError("A table takes no screen. Join its columns with groups=.")
        plan = make_plan(game, settings)
    if cells.n_background > LARGE_BACKGROUND:
        warnings.warn(
            f"The time grows with the background, which has {cells.n_background:,} rows. A sample "
            "of 100 is usual, as from background.sample(100).",
            stacklevel=2,
        )
    held = plan.evaluations * table.n_outputs * (cells.n_background if plan.is_plain_mean else 1)
    step = max(1, VALUES_HELD // held)

    label, parts = "explain_table" if show_progress else None, []
    has_parts = step < cells.n_rows
    settings = replace(settings, progress=None if has_parts else label)
    with tqdm(
        total=cells.n_rows, desc=label, unit=" rows", disable=not (label and has_parts)
    ) as bar:
        for start in range(0, cells.n_rows, step):
            some = range(start, min(start + step, cells.n_rows))
            found = _explain_rows(table, some, settings, plan)
            parts.append(table.players.to_features(found, some))
            bar.update(len(some))
    return replace(concatenate(parts), feature_names=features.names)


def _preferences(n_features: int, n_background: int) -> Preferences:
    walks = min(max(LEAST_WALKS, WALKS_OF_BACKGROUND // n_background // 2 * 2), MOST_WALKS)
    # Walks gain from a background of many rows, and a fit for each row outlasts a table's model.
    is_small = n_background == 1 and n_features <= MOST_FITTED_FEATURES
    return Preferences(
        fit="shared" if is_small else None,
        exact=2**MOST_EXACT_FEATURES,
        walks=(walks, walks),
        walks_with_tolerance=walks,
    )


def _explain_rows(table: Table, rows: range, settings: Settings, plan: Plan) -> Explanation:
    if not plan.is_plain_mean:
        return estimate(TableGame(table, rows), settings, plan=plan)
    game = SplitGame(table, rows, settings.seed or 0)
    split = estimate(game, replace(settings, evidence=None, backups=None), plan=plan)
    return with_findings(TableGame(table, rows), game.mean(split, settings.direction), settings)
