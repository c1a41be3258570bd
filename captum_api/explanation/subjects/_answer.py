"""A language model's answer, explained by its sources."""

from dataclasses import dataclass
from typing import Any

from .._values import Values
from ._text import Text


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer(Text):
    """What `explain_answer` explains. `texts` holds the sources.

    Attributes:
        question: The question.
        answer: The answer.
        answer_spans: The start and end, in the answer, of each explained output.
        scale: Whether the outputs are its "log" probability or its "probability".
        decoding: How the model wrote the answer, such as "greedy, repetition_penalty=1.1". It is
            None for an answer that was given.
        roles: For each output, whether each source is "needed", "backed up", "against" or
            "unused".
        copies: For each output, the groups of sources that back one another up, as positions.
    """

    picture = "answer"

    question: str
    answer: str
    answer_spans: list[tuple[int, int]]
    scale: str
    decoding: str | None = None
    roles: list[list[str]] | None = None
    copies: list[list[list[int]]] | None = None

    def first_lines(self, found: Values) -> list[str]:
        return (
            [] if self.decoding is None else [f"The model's own answer. Decoding: {self.decoding}."]
        )

    def remark(self, game: tuple[int, ...], feature: int) -> str:
        return "" if self.roles is None else self.roles[game[-1]][feature]

    def columns(self, found: Values) -> dict[str, Any]:
        return {} if self.roles is None else {"role": [r for output in self.roles for r in output]}
