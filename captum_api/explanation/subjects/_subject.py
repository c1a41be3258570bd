"""All that an explanation asks of its subject."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from .._file import saved
from .._run import students_t
from .._values import Values


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """A subclass is a dataclass. Its fields are saved, and read as attributes of the explanation.

    `game` is the index of an example, or of an example's output.

    Attributes:
        picture: The name under which `plot` finds the picture that suits it.
        by_example: The fields that hold an entry for each example.
    """

    picture: ClassVar[str] = "bars"
    by_example: ClassVar[tuple[str, ...]] = ()
    _kinds: ClassVar[list[type["Subject"]]] = []

    def __init_subclass__(cls) -> None:
        cls._kinds.append(saved(cls))

    @classmethod
    def any_has(cls, name: str) -> bool:
        """Whether some kind of subject has a field or a property of this name."""
        return any(
            name in kind.__dataclass_fields__ or isinstance(getattr(kind, name, None), property)
            for kind in cls._kinds
        )

    def margin(self, found: Values) -> Tensor:
        return found.std_error * students_t(found.run.freedom)

    def labels(self, names: list[str], example: int) -> list[str]:
        """What to call the features of one example."""
        return names

    def first_lines(self, found: Values) -> list[str]:
        """What is printed before any value."""
        return []

    def remark(self, game: tuple[int, ...], feature: int) -> str:
        """What is printed after a feature's value."""
        return ""

    def columns(self, found: Values) -> dict[str, Any]:
        """Its columns of `to_frame`: tensors shaped like `values`, or lists in that order."""
        return {}
