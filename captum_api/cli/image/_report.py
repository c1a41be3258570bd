"""The end of a job: a row for each photograph, in the order in which to look at them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._base import public_name
from ...estimators import SLOPE_ESTIMATORS
from ...explanation import Explanation
from ...vision import preprocess_image
from ...visualization import run_note
from .._folder import Folder, read_summary
from .._migration import api_titles
from .._output import side_of
from .._terminal import printable
from ._explainer import Explainer
from ._maps import CLASS_FILE, TITLES, Maps
from ._masks import read_mask, share_outside, upright_size
from ._page import page
from ._photographs import ARRAY
from ._rows import Row, ranking_map, summary
from ._summary import figure_lines
from ._thumbnails import layers_of
from ._trust import tests_of

REPORT_FILES = ("report.json", "report.html")


@dataclass(frozen=True)
class Reporter:
    """`photographs` are by their labels in the job, and `masks` by their photographs."""

    explainer: Explainer
    photographs: dict[str, Path]
    masks: dict[Path, Path]

    def write(self, out: Folder, folders: dict[str, Path], failures: dict[str, str]) -> None:
        records = [read_summary(folder) for folder in folders.values()]
        methods = zip(api_titles(records), _class_titles(folders.values(), records), strict=True)
        titles = (TITLES | {"api": api, "class": by_class} for api, by_class in methods)
        rows = list(map(self._row, folders, folders.values(), records, titles))
        ranked = ranking_map(rows)
        rows.sort(key=lambda row: (not row.is_mistake, *row.by_share(ranked), row.by_confidence))
        sheet = {"report.html": page(public_name(self.explainer.args.model), rows, failures)}
        out.write("report.json", {"photographs": [row.record() for row in rows]}, sheet)
        for line in (*summary(rows), f"Open {out.path / 'report.html'} in a browser."):
            print(printable(line), flush=True)

    def _row(self, name: str, folder: Path, record: dict[str, Any], titles: dict[str, str]) -> Row:
        photograph, names = self.photographs[name], self.explainer.class_names
        maps = Maps.load(folder, list(record["maps"]))
        panels, inside = maps.panels, self._inside(photograph, maps.main.image)
        truth = self.explainer.truth.get(photograph)
        shares = {} if inside is None else {n: share_outside(m, inside) for n, m in panels.items()}
        facts = figure_lines(maps, self.explainer.args, record["against"] is not None)
        return Row(
            name=name,
            folder=folder.name,
            predicted=record["predicted"],
            true=None if truth is None else {"index": truth, "name": names[truth]},
            explained=record["target_name"],
            output=record["output"],
            is_down=side_of(maps.main) < 0,
            titles={name: titles[name] for name in panels},
            notes=maps.notes,
            outside_mask=shares,
            area_outside_mask=None if inside is None else float((~inside).double().mean()),
            caveats={n: run_note(m) * (m.estimator in SLOPE_ESTIMATORS) for n, m in panels.items()},
            tests={name: tests_of(folder, TITLES[name], panel) for name, panel in panels.items()},
            facts=[*facts, f"Its files are in the job's folder {folder.name}."],
            layers=layers_of(maps.main.image, panels, inside),
        )

    def _inside(self, photograph: Path, crop: Tensor) -> Tensor | None:
        """The mask, resized and cropped as its photograph was."""
        if (path := self.masks.get(photograph)) is None:
            return None
        try:
            mask = read_mask(path, upright_size(photograph, crop))
        except Exception as error:  # A damaged picture fails in many ways.
            warnings.warn(f"The mask {path} is left out: {error}", stacklevel=1)
            return None
        if photograph.suffix.lower() == ARRAY:
            return torch.from_numpy(np.array(mask)[..., 0] > 127)
        _, seen, _ = preprocess_image(mask, self.explainer.preprocess)
        return seen[..., 0] > 127


def _class_titles(folders: Iterable[Path], records: list[dict[str, Any]]) -> list[str]:
    """A resumed job may hold class maps of two methods. Then each title names its own."""
    methods = [
        Explanation.load(folder / CLASS_FILE).estimator if "class" in record["maps"] else None
        for folder, record in zip(folders, records, strict=True)
    ]
    is_mixed = len(set(methods) - {None}) > 1
    return [TITLES["class"] + f" ({method})" * is_mixed for method in methods]
