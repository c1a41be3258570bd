"""A fitted model's file: safetensors for the weights, with JSON in its header for the rest."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from .._files import write_atomically
from ._columns import Column
from ._fitting import Record, blank_mechanism
from ._graph import CausalGraph
from ._mechanisms import KINDS, Fitted
from ._names import Name

FORMAT = "captum_api.causal.StructuralCausalModel"
VERSION = 1

Model = tuple[CausalGraph, dict[Name, Column], dict[Name, Fitted], dict[Name, Record]]


def write_model(
    path: str | os.PathLike[str],
    graph: CausalGraph,
    columns: Mapping[Name, Column],
    mechanisms: Mapping[Name, Any],
    report: Mapping[Name, Record],
) -> None:
    for column in columns.values():
        for category in column.categories:
            if not isinstance(category, str | int | float):
                raise TypeError(
                    f"The category {category!r} of {column.name!r} cannot be saved. Convert the "
                    "column with `.astype(str)` and fit again."
                )
    record = {
        "edges": graph.edges,
        "confounders": graph.confounders,
        "variables": [
            {"column": asdict(columns[name]), "kind": mechanisms[name].kind, "report": report[name]}
            for name in graph.variables
        ],
    }
    weights = {
        f"{position}.{key}": weight.contiguous()
        for position, name in enumerate(graph.variables)
        for key, weight in mechanisms[name].weights.items()
    }
    header = {"format": FORMAT, "version": str(VERSION), "record": json.dumps(record)}
    write_atomically(path, save(weights, header))


def read_model(path: str | os.PathLike[str]) -> Model:
    not_a_model = f"{path} is not a file that StructuralCausalModel.save wrote"
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise ValueError(f"{not_a_model}.")
            if header.get("version") != str(VERSION):
                raise ValueError(
                    f"{path} has format version {header.get('version')!r}, and this captum_api "
                    f"reads version {VERSION}. Upgrade captum_api."
                )
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{not_a_model}, or it is damaged ({error}).") from error
    try:
        return _rebuild(json.loads(header["record"]), weights)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Fit and save the model again.") from error


def _rebuild(record: dict[str, Any], weights: dict[str, torch.Tensor]) -> Model:
    entries = {entry["column"]["name"]: entry for entry in record["variables"]}
    graph = CausalGraph(record["edges"], record["confounders"], variables=entries)
    columns = {}
    for name in graph.variables:
        fields = entries[name]["column"]
        columns[name] = replace(Column(**fields), categories=tuple(fields["categories"]))
    mechanisms = {}
    for position, name in enumerate(graph.variables):
        mechanism = blank_mechanism(graph, columns, name)
        for kind in KINDS[: KINDS.index(entries[name]["kind"]) + 1]:
            mechanism = mechanism.grown(kind, torch.Generator())
        for key, weight in mechanism.weights.items():
            if weights[f"{position}.{key}"].shape != weight.shape:
                raise ValueError(f"the weight {key} of {name!r} has the wrong shape")
            weight.copy_(weights[f"{position}.{key}"])
        mechanisms[name] = mechanism
    return graph, columns, mechanisms, {name: entries[name]["report"] for name in graph.variables}
