"""Features that look useless only because others hide them."""

from dataclasses import dataclass
from typing import Any

from ._file import saved

_PRINTED = 5


@saved
@dataclass(frozen=True)
class Backup:
    """A feature that takes over when its cover is absent. Forward passes have checked it.

    Attributes:
        feature: Its position among the features.
        cover: The positions of the features that hide it.
        loss: What the output loses without the feature, once the cover is absent.
        cost: What the output loses without the cover alone.
    """

    feature: int
    cover: tuple[int, ...]
    loss: float
    cost: float


def backup_groups(backups: list[Any], depth: int) -> list[Any]:
    """Each backup joined to the members of its cover, for records nested `depth` deep."""
    if depth:
        return [backup_groups(inner, depth - 1) for inner in backups]
    import networkx

    graph = networkx.Graph([(one.feature, member) for one in backups for member in one.cover])
    return sorted(sorted(group) for group in networkx.connected_components(graph))


def backup_sentence(one: Backup, alone: list[float], names: list[str]) -> str:
    """`alone` holds what the output loses without each feature alone."""
    them = "it" if len(one.cover) == 1 else "them"
    cover = [names[i] for i in one.cover]
    if len(cover) > _PRINTED:
        cover[_PRINTED - 2 :] = [f"{len(cover) - _PRINTED + 2} others"]
    return (
        f"{names[one.feature]} backs up {' and '.join(cover)}: it is "
        f"worth {alone[one.feature]:.2g} beside {them}, and {one.loss:.2g} without {them}"
    )


def backup_sentences(backups: list[Backup], alone: list[float], names: list[str]) -> list[str]:
    first = [backup_sentence(one, alone, names) for one in backups[:_PRINTED]]
    rest = [f"and {len(backups) - _PRINTED} more backup(s)"] * (len(backups) > _PRINTED)
    return [*first, *rest] or ["no backup found"]
