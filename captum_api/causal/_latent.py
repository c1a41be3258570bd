"""The candidates that are fitted by likelihood: for variables with hidden causes, and for flows."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ._ancestry import Name
from ._checks import complete_rows, loses_to_constant
from ._columns import Column
from ._graph import CausalGraph
from ._mechanisms import KINDS, Fitted
from ._regression import Record
from ._training import District, Mechanisms, Split, fit_layers, fit_linear, log_mean_exp

MAX_HELD_OUT = 2000
MIN_GAIN = 1e-3  # nats a row; two fits that are the same can differ by rounding


def blank_mechanism(graph: CausalGraph, columns: Mapping[Name, Column], name: Name) -> Fitted:
    sizes = tuple(len(columns[parent].categories) for parent in graph.parents(name))
    return Fitted(sizes, len(graph._hidden(name)), len(columns[name].categories))


class LatentModels:
    """The candidates for one district, scored on a fifth of its rows. See `Regressions`."""

    def __init__(
        self,
        graph: CausalGraph,
        columns: Mapping[Name, Column],
        data: Mapping[Name, np.ndarray],
        kinds: Mapping[Name, str],
        seed: Sequence[int],
    ) -> None:
        """`kinds` holds the user's choice for each member."""
        for name, kind in kinds.items():
            if kind not in ("auto", *KINDS):
                raise ValueError(
                    f"{name!r} has a hidden cause, which the mechanism {kind!r} cannot hold. Give "
                    "it 'auto', 'linear', 'network' or 'flow'."
                )
        read = {*kinds, *(parent for name in kinds for parent in graph.parents(name))}
        codes = {name: columns[name].standardise(torch.tensor(data[name])).float() for name in read}
        generator = torch.Generator().manual_seed(int(np.random.default_rng(seed).integers(2**63)))
        self.district, self.columns = District(graph, set(kinds), codes, generator), columns
        self.blank = {name: blank_mechanism(graph, columns, name) for name in self.district.parents}
        rows = torch.tensor(complete_rows(data, [*read]))
        rows = rows[torch.randperm(len(rows), generator=generator)]
        n_held_out = min(len(rows) // 5, MAX_HELD_OUT)
        self.kinds, self.split = kinds, (rows[n_held_out:], rows[:n_held_out])
        self.candidates = dict(_candidates(self.district, self.blank, kinds, self.split))
        best = _choose(self.district, self.candidates, self.split[1])
        self.ranking = [best, *(kind for kind in reversed(self.candidates) if kind != best)]

    def mechanisms(self) -> Mechanisms:
        kind = self.ranking[0]
        return self._fit(kind, self.split) if kind == "linear" else self.candidates[kind]

    def refits(self, count: int) -> list[Mechanisms]:
        def resampled(rows: Tensor) -> Tensor:
            return rows[torch.randint(len(rows), rows.shape, generator=self.district.generator)]

        # Each part apart, so that no copy of a training row is held out.
        training, held_out = self.split
        splits = [(resampled(training), resampled(held_out)) for _ in range(count)]
        return [self._fit(self.ranking[0], split) for split in splits]

    def report(self) -> dict[Name, Record]:
        return _report(self.district, self.candidates, self.ranking[0], self.columns, self.split[1])

    def _fit(self, kind: str, split: Split) -> Mechanisms:
        if kind == "linear":  # It needs no rows to stop its training, so it gets them all.
            return fit_linear(self.district, self.blank, torch.cat(split))
        fits = _candidates(self.district, self.blank, self.kinds, split)
        return next(mechanisms for each, mechanisms in fits if each == kind)


def _candidates(
    district: District, blank: Mechanisms, kinds: Mapping[Name, str], split: Split
) -> Iterator[tuple[str, Mechanisms]]:
    """The fits that the user's choice allows, simplest first. Each starts from the one before."""
    levels = {name: KINDS.index(kinds[name].replace("auto", "flow")) for name in blank}
    # Categories have no flow.
    richest = {n: min(levels[n], 1 if m.n_categories else 2) for n, m in blank.items()}
    first = max((richest[name] for name in blank if kinds[name] != "auto"), default=0)
    fitted = fit_linear(district, blank, split[0])
    for level, kind in enumerate(KINDS[: max(richest.values()) + 1]):
        if level > 0:
            fitted = {
                name: mechanism.grown(KINDS[min(level, richest[name])], district.generator)
                for name, mechanism in fitted.items()
            }
            if kind == "flow" or any(m.n_inputs + m.n_hidden for m in fitted.values()):
                fitted = fit_layers(district, fitted, kind, split)
        if level >= first:
            yield kind, fitted


def _choose(district: District, candidates: dict[str, Mechanisms], held_out: Tensor) -> str:
    """A richer kind must raise the held-out likelihood by more than one standard error."""
    scores = {kind: district.score(fitted, held_out) for kind, fitted in candidates.items()}
    best, *richer = scores
    for kind in richer:
        gain = scores[kind] - scores[best]
        if gain.mean() > MIN_GAIN + gain.std() / math.sqrt(len(gain)):
            best = kind
    return best


def _report(
    district: District,
    candidates: dict[str, Mechanisms],
    chosen: str,
    columns: Mapping[Name, Column],
    rows: Tensor,
) -> dict[Name, Record]:
    """Held-out scores of each member, given its parents and the district's earlier members."""
    report: dict[Name, Record] = {name: {} for name in district.parents}
    for kind, fitted in candidates.items():
        parts = [district.log_probs(fitted, part) for part in district.passes(rows)]
        joint = torch.cat(parts, dim=1).cumsum(0)
        before = torch.cat([torch.zeros_like(joint[:1]), joint[:-1]])
        scores = (log_mean_exp(joint) - log_mean_exp(before)).mean(1)
        for (name, mechanism), score, evidence in zip(fitted.items(), scores, before, strict=True):
            report[name][mechanism.kind] = nats = float(score) - math.log(columns[name].scale)
            if kind == chosen:
                report[name] |= _prediction_score(district, name, mechanism, rows, evidence)
                label = "categorical " * bool(mechanism.n_categories) + mechanism.kind
                report[name] |= {"log_likelihood": nats, "mechanism": label}
    return report


def _prediction_score(
    district: District, name: Name, mechanism: Fitted, rows: Tensor, evidence: Tensor
) -> Record:
    """R² or accuracy. `evidence` (rows, draws) holds the log weights of the latents' draws."""
    values, weights = district.data[name][rows], evidence.softmax(-1)
    mean = mechanism.mean(*district.inputs(name, mechanism, rows))
    if mechanism.n_categories:
        predicted = (mean * weights[..., None]).sum(1)
        observed = torch.eye(mechanism.n_categories)[values.long()]
        record = {"accuracy": float((predicted.argmax(-1) == values).float().mean())}
        return record | {"loses": loses_to_constant(predicted.numpy(), observed.numpy())}
    predicted, spread = (mean * weights).sum(1), values.var(correction=0)
    r2 = float(1 - (values - predicted).square().mean() / spread) if spread > 0 else math.nan
    return {"r2": r2, "loses": loses_to_constant(predicted.numpy(), values.numpy())}
