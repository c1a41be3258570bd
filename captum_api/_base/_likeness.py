"""When two maps count as alike."""

from typing import Literal

UNLIKE, ALIKE = 0.5, 0.8  # conventional limits for a correlation


def likeness(correlation: float) -> Literal["alike", "between", "unlike"]:
    return "alike" if correlation >= ALIKE else "between" if correlation >= UNLIKE else "unlike"
