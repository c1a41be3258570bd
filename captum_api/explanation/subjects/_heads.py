"""A transformer's output, explained by its attention heads."""

from dataclasses import dataclass
from typing import Any

from .._values import Values
from ._subject import Subject


@dataclass(frozen=True, eq=False, kw_only=True)
class Heads(Subject):
    """What `explain_heads` explains. The features are the heads, layer by layer, and then any MLPs.

    Attributes:
        layer_names: The name of each attention layer, such as "9" or "cross 2".
        head_counts: How many heads each has.
        mlp_layers: For each MLP, the position of its layer among those.
        n_examples: How many examples the output is the mean of.
    """

    picture = "heads"

    layer_names: list[str]
    head_counts: list[int]
    mlp_layers: list[int]
    n_examples: int

    def cells(self) -> list[tuple[int, int | None]]:
        """Each feature's layer and head. An MLP has no head."""
        heads = [(layer, h) for layer, count in enumerate(self.head_counts) for h in range(count)]
        return [*heads, *((layer, None) for layer in self.mlp_layers)]

    def columns(self, found: Values) -> dict[str, Any]:
        cells, hidden = self.cells(), set(found.run.screened_out or [])
        columns: dict[str, list[Any]] = {
            "layer": [self.layer_names[layer] for layer, _ in cells],
            "head": [head for _, head in cells],
            "screened_out": [i in hidden for i in range(len(cells))],
        }
        return {name: column * len(found.values) for name, column in columns.items()}
