"""Sets of features that are enough for an output, or without which it is lost."""

from dataclasses import dataclass
from typing import Any

from ._file import saved

_PRINTED_SETS, _PRINTED_MEMBERS = 3, 6


@saved
@dataclass(frozen=True)
class Evidence:
    """What is enough for one output of one example, and what breaks it.

    A set holds positions among the features. The model has checked each set, and that no single
    member can be dropped from it. The smallest sets come first.

    Attributes:
        sufficient: Sets that alone move the output by `share` of the way from the baseline's to
            the input's.
        necessary: Sets without which the other features fall short of that.
        complete: Whether these are all. Only `exact` can know, and it lists up to 100 of a kind.
        share: What counts as enough.
    """

    sufficient: list[tuple[int, ...]]
    necessary: list[tuple[int, ...]]
    complete: bool
    share: float

    def fields(self, names: list[str]) -> dict[str, Any]:
        """For JSON, with each set's positions and names."""
        fields: dict[str, Any] = {"share": self.share, "complete": self.complete}
        for kind in ("sufficient", "necessary"):
            sets = getattr(self, kind)
            fields[kind] = [{"features": list(s), "names": [names[i] for i in s]} for s in sets]
        return fields

    def lines(self, names: list[str]) -> list[str]:
        """The first few sets, in the features' names."""
        if self.complete and not self.sufficient:
            return ["no evidence: the output is the same at the baseline"]

        def written(members: tuple[int, ...]) -> str:
            rest = [f"{len(members) - _PRINTED_MEMBERS} more"] * (len(members) > _PRINTED_MEMBERS)
            return "{" + " + ".join([names[i] for i in members[:_PRINTED_MEMBERS]] + rest) + "}"

        def any_of(sets: list[tuple[int, ...]]) -> str:
            rest = [f"{len(sets) - _PRINTED_SETS} more set(s)"] * (len(sets) > _PRINTED_SETS)
            return " or ".join([*map(written, sets[:_PRINTED_SETS]), *rest]) or "none found"

        return [
            f"enough for {100 * self.share:g}% of the change: {any_of(self.sufficient)}",
            f"lost without: {any_of(self.necessary)}",
        ]
