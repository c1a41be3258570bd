"""The maps that ``--maps`` names: how they are made, saved, and read again."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from ...explanation import Explanation
from ...vision import class_map, explain_image
from ...visualization import noise_note, single_maps
from .._arguments import given_options
from .._ranks import shows_progress
from . import MAPS

MAIN_FILE, CLASS_FILE = "explanation.safetensors", "class_map.safetensors"
Subject = tuple[nn.Module, Any, Callable[..., Any]]
TITLES = {"class": "Class map", "api": "API", "shapley": "Shapley"}


@dataclass(frozen=True)
class Maps:
    """One photograph's maps.

    Attributes:
        names: In the order of the panels.
        main: API with its Shapley values, or else the Shapley values, or else the class map.
    """

    names: Sequence[str]
    main: Explanation
    by_class: Explanation | None

    @property
    def panels(self) -> dict[str, Explanation]:
        found = {"class": self.by_class} if self.by_class else {}
        found |= {one.rule: one for one in single_maps(self.main)}
        return {name: found[name] for name in self.names}

    @property
    def notes(self) -> dict[str, str]:
        """Each map's warning of noise, which may be empty."""
        return {name: noise_note(panel) for name, panel in self.panels.items()}

    def are_logits(self, args: Namespace) -> bool:
        return self.main.probability is not None and args.outputs != "probabilities"

    @property
    def files(self) -> dict[str, Explanation]:
        return {MAIN_FILE: self.main} | ({CLASS_FILE: self.by_class} if self.by_class else {})

    @classmethod
    def load(cls, folder: Path, names: Sequence[str]) -> "Maps":
        by_class = Explanation.load(folder / CLASS_FILE) if "class" in names else None
        return cls(names, Explanation.load(folder / MAIN_FILE), by_class)


def make_maps(
    args: Namespace,
    subject: Subject,
    question: dict[str, Any],
    gradient_model: nn.Module | None,
    by_class: Explanation | None,
) -> Maps:
    """`by_class` is the class map, if a batch has made it already."""
    model, photograph, preprocess = subject
    names = list(args.maps or MAPS)
    shared: dict[str, Any] = question | {"seed": args.seed, "show_progress": shows_progress()}
    effort = given_options(args)
    if "class" in names and by_class is None:
        try:
            searches = {"evidence": args.evidence, "backups": names == ["class"] and args.backups}
            options = shared | class_effort(args) | searches
            by_class = class_map(model, photograph, preprocess, **options)
        except ValueError as error:
            if args.maps:
                raise
            obstacle = error
            names.remove("class")
    if "api" in names:
        effort |= {"estimator": api_estimator(args), "stride": args.stride}
        effort["gradient_model"] = gradient_model
        effort["shapley_samples"] = args.shapley_samples if "shapley" in names else 0
    elif "shapley" in names:
        effort |= {"rule": "shapley", "n_samples": args.shapley_samples or args.n_samples}
    else:
        assert by_class is not None
        return Maps(names, by_class, by_class)
    # The class map is the best guide to evidence, and the sets hold for the same game.
    effort["evidence"] = None if by_class else args.evidence
    main = explain_image(model, photograph, preprocess, **shared | _given(effort))
    if by_class:
        main = replace(main, evidence=by_class.evidence)
    if not (args.maps or by_class):  # Only now is it sure that the fault was the class map's alone.
        warnings.warn(f"The class map is left out. {obstacle}", stacklevel=1)
    return Maps(names, main, by_class)


def api_estimator(args: Namespace) -> str | None:
    """Only slopes have a stride."""
    return args.estimator or ("gradient" if args.stride else None)


def class_effort(args: Namespace) -> dict[str, Any]:
    """Beside other maps, ``--n-samples`` counts their walks."""
    return {"n_samples": args.n_samples} if args.maps == ["class"] else {}


def takes_batches(args: Namespace) -> bool:
    """A search for evidence or backups takes far longer than the map that leads it."""
    return "class" in (args.maps or MAPS) and not (args.evidence or args.backups)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
