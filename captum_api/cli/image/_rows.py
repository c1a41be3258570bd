"""What the report knows of each photograph, and its figures over all of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ._thumbnails import Layers
from ._trust import Test

CONFUSIONS_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Row:
    """One photograph. A class has an `index` and a `name`, and the predicted one a `probability`.

    Attributes:
        titles: For each map in order, its method. Maps of two methods do not compare.
        notes: For each map, the warning of its noise, which may be empty.
        caveats: For each map, the warning of its bias, which may be empty.
        tests: For each map, what was tested of it.
        facts: Sentences with the figures of the run.
        outside_mask: For each map, the share of its credit that lies outside the mask.
    """

    name: str
    folder: str
    predicted: dict[str, Any] | None
    true: dict[str, Any] | None
    explained: str
    output: float
    is_down: bool
    titles: dict[str, str]
    notes: dict[str, str]
    outside_mask: dict[str, float | None]
    area_outside_mask: float | None
    caveats: dict[str, str]
    tests: dict[str, dict[str, Test]]
    facts: list[str]
    layers: Layers

    @property
    def is_mistake(self) -> bool:
        return bool(self.true and self.predicted and self.true["index"] != self.predicted["index"])

    @property
    def probability(self) -> float | None:
        return self.predicted["probability"] if self.predicted else None

    @property
    def has_failed_test(self) -> bool:
        return any(test.status == "fail" for own in self.tests.values() for test in own.values())

    def by_share(self, name: str) -> tuple[bool, str, float]:
        """Sorts by this map's share outside the mask, the largest first, one method at a time."""
        share = self.outside_mask.get(name)
        return (True, "", 0) if share is None else (False, self.titles[name], -share)

    @property
    def by_confidence(self) -> float:
        """Sorts mistakes from the most confident, and leaves the others as they are."""
        return -(self.probability or 0) * self.is_mistake

    def record(self) -> dict[str, Any]:
        kept = (
            "name",
            "folder",
            "predicted",
            "true",
            "titles",
            "outside_mask",
            "area_outside_mask",
        )
        mistake = self.is_mistake if self.true else None
        tests = {name: {k: t.status for k, t in own.items()} for name, own in self.tests.items()}
        return {name: getattr(self, name) for name in kept} | {"mistake": mistake, "tests": tests}


def ranking_map(rows: Sequence[Row]) -> str:
    """The first map that every photograph has, and if possible by one method."""
    shared = [
        name for row in rows[:1] for name in row.titles if all(name in row.titles for row in rows)
    ]
    return min(shared, key=lambda name: len({row.titles[name] for row in rows}), default="")


def summary(rows: Sequence[Row]) -> list[str]:
    """A few sentences on the mistakes and the masks."""
    lines, mistakes = [], [row for row in rows if row.is_mistake]
    if labelled := sum(row.true is not None for row in rows):
        lines.append(f"Mistakes: {len(mistakes)} of {labelled} ({len(mistakes) / labelled:.0%}).")
    pairs = Counter(
        (r.true["name"], r.predicted["name"]) for r in mistakes if r.true and r.predicted
    )
    for (true, predicted), count in pairs.most_common(CONFUSIONS_SHOWN):
        lines.append(f"{count} of “{true}” taken for “{predicted}”.")
    if areas := [row.area_outside_mask for row in rows if row.area_outside_mask is not None]:
        lines.append(f"Outside the masks, on average: {fmean(areas):.0%} of the area.")
    for name, title in dict.fromkeys(pair for row in rows for pair in row.titles.items()):
        if overall := _mean_share(rows, name, title):
            wrong = _mean_share(mistakes, name, title)
            lines.append(f"{title}: {overall} outside{wrong and f'; in mistakes, {wrong}'}.")
    for name in dict.fromkeys(name for row in rows for name in row.titles):
        if len(methods := sorted({row.titles[name] for row in rows if name in row.titles})) > 1:
            lines.append(f"Maps of two methods do not compare: {' and '.join(methods)} rank apart.")
    return lines


def _mean_share(rows: Sequence[Row], name: str, title: str) -> str:
    alike = (row for row in rows if row.titles.get(name) == title)
    shares = [share for row in alike if (share := row.outside_mask.get(name)) is not None]
    return f"{fmean(shares):.0%}" if shares else ""
