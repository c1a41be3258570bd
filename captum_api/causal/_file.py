"""A fitted model's file: safetensors, with JSON in the header.

It holds the model's own mechanisms, each refit's, and those that a missing arrow would change.
Versions 1 and 2 have only mechanisms that were fitted by likelihood, and no check of the graph.
"""

import os
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from .._base import RecordFormat
from ..explanation import subjects
from ._ancestry import Name
from ._columns import Column
from ._graph import CausalGraph
from ._latent import blank_mechanism
from ._mechanisms import KINDS
from ._model import Amendment, Model
from ._noise import Noise
from ._regression import Regression

FILE = RecordFormat("captum_api.causal.StructuralCausalModel", version=3, key="record")


def write_model(path: str | os.PathLike[str], model: Model) -> None:
    entries, amendments, weights = [], [], dict[str, Tensor]()

    def stored(mechanism: Any, prefix: str) -> Any:
        """Adds its arrays to `weights`, and gives its kind."""
        kind, arrays = mechanism.kind, mechanism.weights
        if isinstance(mechanism, Regression):
            kind, noise = {"kind": kind, "shift": mechanism.shift}, mechanism.noise
            arrays = arrays | ({"edges": noise.edges, "slices": noise.slices} if noise else {})
        for key, array in arrays.items():
            weights[prefix + key] = torch.as_tensor(array).contiguous().clone()
        return kind

    for position, (name, column) in enumerate(model.columns.items()):
        if odd := [c for c in column.categories if not isinstance(c, str | int | float)]:
            raise TypeError(
                f"The category {odd[0]!r} of {name!r} cannot be saved. Convert the column with "
                "`.astype(str)` and fit again."
            )
        fits = enumerate([model.mechanisms, *model.refits])
        kind, *refits = (stored(fit[name], _prefix(i, position)) for i, fit in fits)
        entries.append(
            {"column": asdict(column), "kind": kind, "refits": refits, "report": model.report[name]}
        )
    for i, (cause, effect, changed) in enumerate(model.amendments):
        kinds = [(n, stored(changed[n], f"arrow{i}.{j}.")) for j, n in enumerate(changed)]
        amendments.append((cause, effect, kinds))
    arrows = model.missing_arrows
    record = {
        "edges": model.graph.edges,
        "confounders": model.graph.confounders,
        "variables": entries,
        "missing_arrows": None if arrows is None else [asdict(arrow) for arrow in arrows],
        "amendments": amendments,
    }
    FILE.write(path, record, weights)


def read_model(path: str | os.PathLike[str]) -> Model:
    return FILE.read(path, _rebuild)


def _rebuild(record: Any, weights: dict[str, Tensor]) -> Model:
    entries = {entry["column"]["name"]: entry for entry in record["variables"]}
    graph = CausalGraph(record["edges"], record["confounders"], variables=entries)
    model, fits = Model(graph), dict[int, dict[Name, Any]]()

    def read(graph: CausalGraph, name: Name, kind: Any, prefix: str) -> Any:
        own = {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}
        return _mechanism(graph, model.columns, name, kind, own)

    for position, (name, entry) in enumerate(entries.items()):
        fields: Any = {
            k: tuple(v) if isinstance(v, list) else v for k, v in entry["column"].items()
        }
        model.columns[name], model.report[name] = Column(**fields), entry["report"]
        for i, kind in enumerate([entry["kind"], *entry.get("refits", ())]):
            fits.setdefault(i, {})[name] = read(graph, name, kind, _prefix(i, position))
    model.mechanisms, *model.refits = fits.values()
    arrows = record.get("missing_arrows")
    model.missing_arrows = arrows and [subjects.MissingArrow(**arrow) for arrow in arrows]
    for i, (cause, effect, kinds) in enumerate(record.get("amendments", ())):
        amended = graph._with_edge(cause, effect)
        changed = {n: read(amended, n, kind, f"arrow{i}.{j}.") for j, (n, kind) in enumerate(kinds)}
        model.amendments.append(Amendment(cause, effect, changed))
    return model


def _mechanism(
    graph: CausalGraph, columns: dict[Name, Column], name: Name, kind: Any, saved: dict[str, Tensor]
) -> Any:
    if isinstance(kind, dict):
        arrays, own = {key: weight.numpy() for key, weight in saved.items()}, columns[name]
        noise = None if own.categories else Noise(own, arrays.pop("edges"), arrays.pop("slices"))
        parents = [columns[parent] for parent in graph.parents(name)]
        regression = Regression(own, parents, kind["kind"], arrays, noise, kind["shift"])
        zero = torch.zeros(1, dtype=torch.float64)
        regression.draw([zero] * len(parents), [zero], mean=False)  # A damaged one fails now.
        return regression
    mechanism = blank_mechanism(graph, columns, name)
    for each in KINDS[: KINDS.index(kind) + 1]:
        mechanism = mechanism.grown(each, torch.Generator())
    for key, weight in mechanism.weights.items():
        if saved[key].shape != weight.shape:
            raise ValueError(f"the weight {key} of {name!r} has the wrong shape")
        weight.copy_(saved[key])
    return mechanism


def _prefix(fit: int, position: int) -> str:
    return f"refit{fit}." * (fit > 0) + f"{position}."
