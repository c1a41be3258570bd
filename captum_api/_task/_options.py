"""The options that a task function passes on to the estimate."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from .._base import suggestion
from ..estimators import Preferences, Settings, eligible

_OPTIONS = sorted({field.name for field in fields(Settings)} - {"rule", "progress", "preferences"})


def task_settings(
    options: Mapping[str, Any],
    rule: str,
    preferences: Preferences,
    *,
    label: str = "Explaining",
    own: Iterable[str] = (),
) -> Settings:
    """Checks the options before any work. `own` names those that the task reads itself.

    A task is asked why an output is what it is, so it shows the side to which that output moved.
    """
    known = [*_OPTIONS, "show_progress", *own]
    for name in options.keys() - known:
        raise TypeError(f"There is no option {name!r}. {suggestion(name, known)}")
    given = {name: options[name] for name in _OPTIONS if name in options}
    given.setdefault("direction", "auto")
    progress = label if options.get("show_progress") else None
    settings = Settings(rule=rule, preferences=preferences, progress=progress, **given)
    eligible(settings)
    return settings
