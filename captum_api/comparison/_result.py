"""What a comparison found: its table, maps and curves."""

from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._base import FIRST, check_example
from .._study import Study
from ..explanation import Explanation
from ..metrics import Curve, Ranking
from ..visualization import heat_map, plot_curves, plot_maps, plot_score_rows, set_caption
from ._judge import PAPER_SHARE, STEPS, Measured

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

HEADINGS = {
    "insertion": "Insertion ↑",
    "deletion": "Deletion ↑",
    "insertion_area": "ins. area ↑",
    "deletion_area": "del. area ↓",
    "features_to_match": "to match ↓",
    "infidelity": "infidelity ↓",
    "scaled_infidelity": "rescaled ↓",
}


class Comparison:
    """The result of `compare`. Printing it shows the table.

    Attributes:
        scores: For each method, its value for each feature, of shape (B, n).
        curves: For each of "insertion", "deletion" (highest first) and, for logits, "divergence":
            each method's `Curve`.
        notes: Which methods were left out or shared a run, and what this library's rows show.
    """

    def __init__(
        self,
        study: Study,
        measured: dict[str, Measured],
        notes: list[str],
        explanations: dict[str, Explanation],
    ) -> None:
        self._study, self._measured, self.notes = study, measured, notes
        self._class_maps = {name: one for name, one in explanations.items() if one.rule == "class"}
        self.scores = {name: one.scores for name, one in measured.items()}
        self.curves: dict[str, dict[str, Curve]] = {
            kind: {name: one.curves[kind] for name, one in measured.items()}
            for kind in next(iter(measured.values())).curves
        }

    @property
    def table(self) -> "DataFrame":
        """One row for each method, with each metric's mean over the examples."""
        return self.to_frame().groupby("method", sort=False).mean()

    def to_frame(self) -> "DataFrame":
        """One row for each method and example."""
        import pandas as pd

        frames = {
            name: pd.DataFrame({key: value.double().numpy() for key, value in one.columns.items()})
            for name, one in self._measured.items()
        }
        return pd.concat(frames, names=["method", "example"])

    def to_attribution(self, method: str) -> Any:
        """A method's scores shaped like the input, each copied to its feature's elements."""
        if method not in self.scores:
            raise ValueError(f"No method is called {method!r}; pass one of {list(self.scores)}.")
        return self._study.like_inputs(self._spread(self.scores[method]))

    def plot_maps(self, image: Any = None, *, example: int = FIRST) -> "Figure":
        """Each method's map, with the parts of the image that it ranks highest and lowest.

        Inputs that are not images get one row of colours for each method.

        Args:
            image: The picture to draw on, of shape (H, W, 3) or (H, W), as bytes or in [0, 1]. By
                default the input, stretched to that range.
            example: The row of the batch.
        """
        check_example(example, self._study.batch_size)
        game = self._study.game
        if not self._study.is_image:
            rows = {name: scores[example].numpy() for name, scores in self.scores.items()}
            return self._captioned(plot_score_rows(rows, game.features.ids.tolist()))
        maps = {name: self._on_pixels(scores, example) for name, scores in self.scores.items()}
        maps |= {name: heat_map(one, (example,)).numpy() for name, one in self._class_maps.items()}
        parts = {name: self._parts(name, example) for name in self.scores}
        if image is None:
            x = game.inputs[0][example].float().nan_to_num(0, 0, 0)
            x = x.permute(1, 2, 0) if len(x) == 3 else x.mean(0)
            image = (x - x.min()) / (x.max() - x.min()).clamp(min=1e-12)
        return self._captioned(plot_maps(image, maps, parts))

    def plot_curves(self, *, example: int | None = None) -> "Figure":
        """The curves of one example, or their mean over the batch."""
        level = "probability" if "divergence" in self.curves else "output"
        titles = {
            "insertion": f"Insertion: {level} ↑",
            "deletion": f"Deletion: {level} ↓",
            "divergence": "Insertion: KL divergence ↓",
        }
        panels = {titles[kind]: curves for kind, curves in self.curves.items()}
        return self._captioned(plot_curves(panels, example=example, log=[titles["divergence"]]))

    def __repr__(self) -> str:
        return "\n".join([self._shown().to_string(), *self.notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._shown().to_html()}{notes}</div>'

    def _captioned(self, figure: "Figure") -> "Figure":
        set_caption(figure, self.notes)
        return figure

    def _shown(self) -> "DataFrame":
        table = self.table.rename(columns=HEADINGS).rename_axis(index=None)
        return table.map(lambda value: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}")

    def _parts(self, name: str, example: int) -> dict[str, tuple[np.ndarray, str]]:
        """For each row of the figure, the pixels that are kept and a caption."""
        scores, columns, _ = self._measured[name]
        ranking = Ranking(self._study.game, scores)
        share = ranking.counts(STEPS)[round(PAPER_SHARE * STEPS)]
        kept = {
            "top 30%": (share, "insertion", "Insertion {:.3g}"),
            "without bottom 30%": (ranking.n_features - share, "deletion", "Deletion {:.3g}"),
        }
        if "features_to_match" in columns:
            kept["to match"] = (columns["features_to_match"], "features_to_match", "{} features")
        return {
            row: (
                self._on_pixels(ranking.top(counts[None])[0], example) > 0,
                caption.format(columns[column][example].item()),
            )
            for row, (counts, column, caption) in kept.items()
        }

    def _on_pixels(self, scores: Tensor, example: int) -> np.ndarray:
        return self._spread(scores)[0][example].mean(0).cpu().numpy()

    def _spread(self, scores: Tensor) -> tuple[Tensor, ...]:
        game = self._study.game
        return game.features.spread(scores.to(game.device, torch.float32))
