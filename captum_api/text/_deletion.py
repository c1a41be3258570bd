"""What the tasks that delete parts of a text share: their options, and their count of texts."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from .._base import check_count
from .._task import task_settings
from ..estimators import Preferences, Settings
from ..explanation import Explanation
from ..game import TextGame
from ._units import check_text


def list_texts(given: object, name: str) -> list[str]:
    """A list of at least one text, in its own order."""
    if not isinstance(given, Iterable) or isinstance(given, bytes | Set | Mapping):
        raise TypeError(f"{name} is a {type(given).__name__}. Pass a str, or a list of them.")
    texts = list(given)
    if not texts:
        raise ValueError(f"{name} is empty. Pass at least one text.")
    for position, text in enumerate(texts):
        check_text(text, f"{name}[{position}]")
    return [str(text) for text in texts]


@dataclass(frozen=True)
class Options:
    """The caller's options, checked before any work."""

    settings: Settings
    perturbations_per_eval: int | None

    @classmethod
    def of(cls, options: dict[str, Any], rule: str, preferences: Preferences) -> "Options":
        settings = task_settings(options, rule, preferences, own=["perturbations_per_eval"])
        size = options.get("perturbations_per_eval")
        return cls(settings, None if size is None else check_count("perturbations_per_eval", size))

    def count(self, explanation: Explanation, game: TextGame) -> Explanation:
        """With the distinct texts as `n_evaluations`, unless other ranks scored some of them."""
        if game.noisy or self.settings.process_group is not None:
            return explanation
        return replace(explanation, run=replace(explanation.run, n_evaluations=game.n_scored))
