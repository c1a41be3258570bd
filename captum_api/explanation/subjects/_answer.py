"""A language model's answer, explained by its sources."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from .._file import saved
from .._values import Values
from ._text import Text


@saved
@dataclass(frozen=True)
class Sentence:
    """The verdict on `answer[start:end]`, and the gain behind it."""

    start: int
    end: int
    support: str
    gain: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer(Text):
    """What `explain_answer` explains. `texts` holds the sources.

    A file of version 0.1.0 has no verdict and no model's name, so those fields are None.

    Attributes:
        question: The question.
        answer: The answer.
        answer_spans: The start and end, in the answer, of each explained output.
        scale: Whether the outputs are its "log" probability or its "probability".
        decoding: How the model wrote the answer, such as "greedy, repetition_penalty=1.1". It is
            None for an answer that was given.
        model_name: The name under which the model was loaded or is served, if it has one.
        warnings: What `explain_answer` warned of, such as an answer that was cut off.
        support: For each output, "supported", "from memory" or "unsupported". This says what the
            model relies on, and not what is true.
        gain: How much surer the sources make the model of each output, shaped like `output`.
        min_gain: The gain from which an output is supported.
        sentences: The verdict on each sentence of the answer, whatever the outputs are. It is None
            if the tokenizer cannot say where its tokens lie.
        roles: For each output, whether each source is "needed", "backed up", "against" or
            "unused". Only a supported output has the first two. None under `rule="solo"`.
        copies: For each output, the groups of sources that back one another up, as positions.
    """

    picture = "answer"
    by_example: ClassVar[tuple[str, ...]] = ("gain",)

    question: str
    answer: str
    answer_spans: list[tuple[int, int]]
    scale: str
    decoding: str | None = None
    model_name: str | None = None
    warnings: list[str] | None = None
    support: list[str] | None = None
    gain: Tensor | None = None
    min_gain: float | None = None
    sentences: list[Sentence] | None = None
    roles: list[list[str]] | None = None
    copies: list[list[list[int]]] | None = None

    def first_lines(self, found: Values) -> list[str]:
        lines = [
            f"{part.support}: {self.answer[part.start : part.end].strip()!r} (gain {part.gain:.2f})"
            for part in self._verdicts(found)
        ]
        if lines:
            lines.append(
                f"A gain of {self.min_gain:g} or more is support. It shows what "
                f"{self.model_name or 'the model'} relies on, and not what is true."
            )
        return lines + [f"The model's own answer. Decoding: {self.decoding}."] * bool(self.decoding)

    def remark(self, game: tuple[int, ...], feature: int) -> str:
        return "" if self.roles is None else self.roles[game[-1] if game[1:] else 0][feature]

    def columns(self, found: Values) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if self.support is not None and self.gain is not None:
            columns["support"] = [s for s in self.support for _ in self.texts] * len(found.values)
            columns["gain"] = self.gain[..., None].expand_as(found.values)
        if self.roles is not None:
            columns["role"] = [role for output in self.roles for role in output] * len(found.values)
        return columns

    def _verdicts(self, found: Values) -> list[Sentence]:
        """Those of the spans that were asked for, or else of the sentences."""
        if self.support is None or self.gain is None or not len(self.gain):
            return []
        outputs = zip(self.answer_spans, self.support, self.gain[0].view(-1).tolist(), strict=True)
        spans = [Sentence(*span, support, gain) for span, support, gain in outputs]
        return self.sentences if self.sentences and found.output.ndim == 1 else spans
