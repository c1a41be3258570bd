"""One loaded classifier, and the files that it writes for each photograph."""

import argparse
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import public_name
from ..._task import Question, find_class, name_classes
from ...acceleration import fast_copy, has_fast_bfloat16
from ...estimators import SLOPE_ESTIMATORS
from ...explanation import Explanation
from ...vision import MapMaker, prepare_image
from ...visualization import plot_backups, plot_image
from .._folder import RECORD, Folder, read_summary
from .._inputs import namer
from .._models import pick_device
from .._output import feature_table, json_rows, json_summary
from ._labels import read_labels
from ._maps import (
    CLASS_FILE,
    MAIN_FILE,
    Maps,
    Subject,
    api_estimator,
    class_effort,
    make_maps,
    takes_batches,
)
from ._models import count_channels, imagenet_ids, imagenet_names, load_classifier
from ._photographs import read_photograph
from ._studies import Studies
from ._summary import describe_maps, headline

USUAL_SIZE = 224
FILES = (MAIN_FILE, RECORD, "explanation.png")
BACKUPS_FILE = "backups.png"
GREY = (
    "The weights take one channel, so photographs are turned grey and normalised as for ImageNet. "
    "If the model was trained otherwise, pass its inputs as .npy files."
)


class Asked(NamedTuple):
    """A photograph with its question, and its class map if a batch has made that."""

    subject: Subject
    question: dict[str, Any]
    predicted: Question
    by_class: Explanation | None = None


class Explainer:
    """Loads the model and checks the arguments against it, before any photograph is explained.

    Attributes:
        truth: The true class of each photograph that has one.
        n_unnamed: The number of classes, if the user's own model comes without their names.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.truth: dict[Path, int] = {}
        self._ahead: dict[Path | None, Asked] = {}
        device = pick_device(args.device)
        labels = None if args.labels is None else read_labels(args.labels)
        model, self.preprocess, own_names, self.commit = load_classifier(
            args.model, args.weights, args.size, args.weights_key
        )
        self.channels = count_channels(model)
        example, n_outputs = self._try(model.to(device))
        self.model = fast_copy(model, example)
        given = self._checked(labels, n_outputs) or own_names or imagenet_names(n_outputs)
        self.class_names = given or name_classes(model, None, n_outputs)
        is_local = args.weights or os.path.isdir(args.model)
        is_named = labels or (own_names and own_names[0] != "LABEL_0")  # transformers' stand-in
        self.n_unnamed = n_outputs if is_local and not is_named else 0
        features = {"grid": args.grid, "superpixels": args.superpixels, "baselines": args.baseline}
        self.question: dict[str, Any] = {"class_names": given, **self._classes(), **features}
        self.name_of = namer(args.photographs)
        self.precision = args.precision
        if self.precision == "auto":
            self.precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
        self.gradient_model = None
        if self.precision == "bfloat16" and api_estimator(args) in SLOPE_ESTIMATORS:
            self.gradient_model = fast_copy(self.model, example, dtype=torch.bfloat16)

    def _try(self, model: nn.Module) -> tuple[Tensor, int]:
        """An input of the model, and its number of outputs."""
        rng, size = np.random.default_rng(0), self.args.size or USUAL_SIZE
        noise: Any = rng.integers(256, size=(256, 256, 3), dtype=np.uint8)
        if self.channels not in (1, 3):
            noise = torch.from_numpy(rng.random((self.channels, size, size), np.float32))
        try:
            trial = prepare_image(model, noise, self._preprocess_of(noise), outputs="scores")
        except (RuntimeError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"--model {self.args.model} fails on a trial input ({reason}). Check --size."
            ) from error
        return trial.arguments["inputs"], len(trial.forward.question.class_names)

    def _checked(self, labels: list[str] | None, n_outputs: int) -> list[str] | None:
        is_binary = n_outputs == 1 and self.args.outputs != "scores" and len(labels or ()) == 2
        if labels is not None and len(labels) != n_outputs and not is_binary:
            raise ValueError(
                f"--labels {self.args.labels} has {len(labels)} name(s) {labels[:3]}, but the "
                f"model has {n_outputs} output(s). Write one name a line, and nothing else."
            )
        return labels

    def _classes(self) -> dict[str, Any]:
        args, names = self.args, self.class_names
        target, against = (
            None if wanted is None else find_class(wanted, names, flag)
            for flag, wanted in (("--target", args.target), ("--against", args.against))
        )
        if against is not None and against == target:
            raise ValueError(f"--target and --against are both {names[against]!r}.")
        if args.truth and len(names) == 1:
            raise ValueError("--truth needs two classes. Name those of one logit with --labels.")
        return {"target": target, "against": against, "outputs": args.outputs or "auto"}

    def class_of(self, label: str) -> int:
        """The class of a name, an index, or one of ImageNet's ids, such as n02123045."""
        if label in (ids := imagenet_ids(len(self.class_names))):
            return ids.index(label)
        return find_class(label, self.class_names, "the label")

    def _preprocess_of(self, photograph: Any) -> Callable[..., Any]:
        """An array from a file is the model's input as it is."""
        return torch.clone if isinstance(photograph, Tensor) else self.preprocess

    def _ask(self, path: Path | None) -> Asked:
        photograph = read_photograph(path, self.channels)
        subject: Subject = self.model, photograph, self._preprocess_of(photograph)
        if self.channels == 1 and self.args.weights and not isinstance(photograph, Tensor):
            warnings.warn(GREY, stacklevel=1)
        question: dict[str, Any] = self.question | {"target": None, "against": None}
        predicted = prepare_image(*subject, **question).forward.question
        question = {**self.question, "against": self._rival(path, predicted.target)}
        return Asked(subject, question, predicted)

    def look_ahead(self, paths: list[Path]) -> None:
        """Makes their class maps in batches. What fails here is tried alone, and named then."""
        self._ahead.clear()
        if not takes_batches(self.args):
            return
        asked, prepared = {}, []
        for path in paths:
            with suppress(Exception):
                one = self._ask(path)
                prepared.append(prepare_image(*one.subject, **one.question))
                asked[path] = one
        with suppress(Exception):
            maps = MapMaker(**class_effort(self.args)).in_batches(prepared, show_progress=False)
            for (path, one), found in zip(asked.items(), maps, strict=True):
                self._ahead[path] = one._replace(by_class=found)

    def explain(
        self, path: Path | None, out: Folder, show: Callable[[str], object] = lambda text: None
    ) -> str:
        """Write the results into ``out``, ``show`` each report when it is ready, return a line."""
        args, source = self.args, str(path or "chelsea")
        asked = self._ahead.pop(path) if path in self._ahead else self._ask(path)
        subject, question, predicted, by_class = asked
        maps = make_maps(args, subject, question, self.gradient_model, by_class)
        record: dict[str, Any] = {"photograph": self.name_of(path) if path else source}
        record |= {"model": public_name(args.model), "against": question["against"]}
        record["predicted"] = {
            "index": predicted.target,
            "name": predicted.class_names[predicted.target],
            "probability": predicted.probability,
        }
        pictures = {"explanation.png": plot_image(list(maps.panels.values()))}
        if args.backups:
            pictures[BACKUPS_FILE] = plot_backups(maps.main)
        out.write(RECORD, record | self._record(maps), {**maps.files, **pictures})
        show(describe_maps(source, maps, out.path, args))
        if args.compare or args.check:
            studies = Studies(prepare_image(*subject, **question), maps, args)
            if args.compare:
                show(studies.compare(out))
            if args.check:
                show(studies.check(out))
        return headline(maps.main)

    def _rival(self, path: Path | None, predicted: int) -> int | None:
        """A mistake is explained against the true class."""
        true = self.truth.get(path) if path else None
        return self.question["against"] if true in (None, predicted) else true

    def _record(self, maps: Maps) -> dict[str, Any]:
        table = feature_table(maps.main)
        panels = {name: {"noise": note or None} for name, note in maps.notes.items()}
        if maps.by_class:
            table["class_map"] = maps.by_class.to_frame()["value"]
            panels["class"]["method"] = maps.by_class.estimator
        run = {"baseline": self.args.baseline, "seed": self.args.seed}
        return json_summary(maps.main) | run | {"maps": panels, "features": json_rows(table)}

    def is_current(self, path: Path, folder: Path) -> bool:
        """Whether a job's result has all its maps, and answers what its true class now asks."""
        record = read_summary(folder)
        has_maps = "class" not in record["maps"] or CLASS_FILE in record["files"]
        return has_maps and record["against"] == self._rival(path, record["target"])
