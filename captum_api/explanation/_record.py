"""The record that `explain` and the task functions return."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .._base import RecordFormat
from ._backups import backup_groups
from ._examples import select
from ._file import decode, encode, saved
from ._frame import to_frame
from ._migration import migrate
from ._printing import printed
from ._shap import to_shap
from ._values import Values
from .subjects import Subject

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_FILE = RecordFormat("captum_api.Explanation", version=3, key="fields")


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Values):
    """An attribution by feature, with its parts, its error, how it was made and what it is about.

    Tensors by feature have shape (B, n), or (B, T, n) when T outputs were explained. `len`
    is B. An index, a slice, a list of positions or a bool for each example gives those examples,
    as an `Explanation`.

    The fields of `run`, `layout` and `subject` read as attributes too, as in
    `explanation.estimator` and `explanation.image`. Those of other subjects are None.

    Attributes:
        values: The attribution under `rule`.
        std_error: The sampling error of `values`: 0 under `exact`, and NaN after a single walk.
            It never includes the bias of `gradient`.
        common_error: After pooled flips, the part of `std_error` that scales all values alike, and
            so leaves their order alone.
        solo: Each feature's contribution on its own.
        positive: The sum of its positive interactions.
        negative: The sum of its negative interactions. Shapley values sampled by forward passes
            lack these three parts unless `pairs=True`.
        shapley: A Shapley value that adds up, and is unbiased unless it comes from a fitted
            posterior. It is None after coarse walks, unless `shapley_samples` added walks for it.
        shapley_error: Its sampling error, where it comes from walks of its own.
        positive_pairs: With `pairs=True`, the terms of `positive`, of shape (B, n, n). Row i
            holds what feature i's own steps recorded, so an estimate is not symmetric.
        negative_pairs: Likewise for `negative`.
        output: The explained output with every feature present, of shape (B,) or (B, T).
        baseline_output: The same with every feature absent.
        unexplained: For do-Shapley, the observed outcome minus `output`. After a screen, `output`
            minus its value without the features that were screened out; for heads, what those are
            worth together.
        direction: Shaped like `output`: +1 where API is `solo + positive`, and −1 where it is
            `solo + negative`. A class map has none.
        evidence: With `evidence=`, a record for each example, or a list of T of them, with the
            fields `sufficient`, `necessary`, `complete` and `share`.
        leave_one_out: With `backups=`, and for an answer, what the output loses without each
            feature alone.
        backups: With `backups=`, a list of `Backup` records, nested like `evidence`.
        rule: "api", "shapley", or "class" for a class map.
        target: The explained output: an index, a tuple of them, or a list with one per example.
        target_name: Its name, where it has one.
        feature_names: A name for each feature, where there are any.
        layout: Where the features lie in the inputs.
        run: What ran.
        subject: What is explained: a photograph, a text, an answer, a table, an outcome, or None.
    """

    subject: Subject | None = None

    @property
    def margin(self) -> Tensor:
        """Half the width of the 95% interval around `values`.

        It is NaN where too little was sampled to tell, as after fewer than four walks.
        """
        return self._about.margin(self)

    @property
    def backup_groups(self) -> list[Any] | None:
        """The features that stand in for one another, as lists of positions nested like `backups`.

        A group joins each backup to the members of its cover. They need not be alike.
        """
        return None if self.backups is None else backup_groups(self.backups, self.output.ndim)

    def to_attribution(self) -> Any:
        """What `attribute` returns: a tensor shaped like the input, or a tuple of them."""
        attributions = self.layout.spread(self.values)
        return attributions if self.layout.tuple_input else attributions[0]

    def to_frame(self) -> pandas.DataFrame:
        """A table with one row for each example, explained output and feature."""
        return to_frame(self, self._about, self._labels())

    def to_shap(self, rule: str = "shapley") -> Any:
        """A `shap.Explanation` of the Shapley values, or with `"api"` of API, for shap's plots.

        API does not add up to the output, so shap's waterfall and force plots do not suit it.
        """
        return to_shap(self, rule, self._labels(), self.feature_values)

    def plot(self) -> Figure:
        """The picture that suits the subject, with any backups below it, as a matplotlib figure.

        A result with no subject gets bars. A notebook shows a result without this call.
        """
        from ..visualization import plot_explanation

        return plot_explanation(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one safetensors file, atomically."""
        tensors: dict[str, Tensor] = {}
        _FILE.write(path, encode(self, "explanation", tensors), tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Explanation:
        """Reads a file that `save` wrote in this or an earlier release, onto the CPU."""

        def build(record: Any, tensors: dict[str, Tensor]) -> Explanation:
            return (
                decode(record, tensors) if "record" in record else cls(**migrate(record, tensors))
            )

        return _FILE.read(path, build)

    def __getattr__(self, name: str) -> Any:
        parts = [vars(self).get(part) for part in ("run", "layout")]
        for part in filter(None, parts):
            if name in vars(part):
                return getattr(part, name)
        if not name.startswith("_") and Subject.any_has(name):
            return getattr(self.subject, name, None)
        raise AttributeError(f"An Explanation has no attribute {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *vars(self.run), *vars(self.layout), *vars(self._about)]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Explanation:
        return select(self, index)

    def __iter__(self) -> Iterator[Explanation]:
        return (self[example] for example in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """One object. As a sequence of explanations, NumPy would unpack it without end."""
        import numpy

        holder = numpy.empty((), dtype=object)
        holder[()] = self
        return holder

    def __repr__(self) -> str:
        return printed(self, self._about, self._printable_labels)

    def _repr_html_(self) -> str:
        from ..visualization import explanation_html

        return explanation_html(self)

    @property
    def _about(self) -> Subject:
        return self.subject or Subject()

    def _labels(self, example: int | None = None) -> list[str]:
        """The features' names, and for an example of a table with its values."""
        names = list(self.feature_names or map(str, self.layout.feature_ids.tolist()))
        return names if example is None else self._about.labels(names, example)

    def _printable_labels(self, example: int) -> list[str]:
        return [label if label.isprintable() else repr(label) for label in self._labels(example)]
