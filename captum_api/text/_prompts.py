"""The prompts of a question, and their token ids as the model was trained to read them."""

import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from ._language_model import LanguageModel
from ._local_model import LocalModel
from ._messages import Messages, list_messages, split_chat
from ._served_model import EchoingModel, ServedModel
from ._units import check_text

Prompt = Callable[[str, list[str]], str | Messages]
_QUESTION, _ANSWER = "QUESTION-GOES-HERE", "ANSWER-GOES-HERE"


def default_prompt(question: str, sources: list[str]) -> str:
    return "\n\n".join(["Context:", *sources, f"Question: {question}\nAnswer:"])


def _language_model(model: Any, tokenizer: Any) -> LanguageModel:
    if not hasattr(tokenizer, "model_max_length"):
        raise TypeError(
            f"tokenizer is a {type(tokenizer).__name__}. Pass what AutoTokenizer.from_pretrained "
            "returns."
        )
    return (EchoingModel if isinstance(model, ServedModel) else LocalModel)(model, tokenizer)


class Prompts:
    """Writes the prompt for any choice of the passages, and gives its ids.

    Attributes:
        question: The question as a text. Of a chat, that is the last message.
        is_message: Whether what it writes are messages, which the chat template wraps.
        template_options: What the chat template is given.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        question: str | Messages,
        passages: list[str],
        prompt: Prompt | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not (prompt is None or callable(prompt)):
            raise TypeError("prompt must be a function of the question and a list of passages.")
        self.model, self.tokenizer = _language_model(model, tokenizer), tokenizer
        self._history, self.question = split_chat(question)
        if prompt is None or self.question != "":
            check_text(self.question, "The question")
        self._passages, self._prompt = passages, prompt or default_prompt
        has_template = bool(getattr(tokenizer, "chat_template", None))
        is_chat = not isinstance(question, str)
        self._wraps = bool(self._history) or (has_template and (prompt is None or is_chat))
        bare = self.write([])
        self.is_message = not isinstance(json.loads(bare), str)
        if self.is_message and not has_template:
            raise ValueError(
                "The tokenizer has no chat template, so it cannot turn messages into a prompt. "
                "Use a chat model, or give the question and the prompt as plain texts."
            )
        if not (template_options is None or isinstance(template_options, Mapping)):
            raise TypeError("chat_template_kwargs must be a dict from names to values.")
        if template_options and not self.is_message:
            raise ValueError(
                "No chat template would get chat_template_kwargs, since the tokenizer has none or "
                "prompt= replaces it. Leave it out."
            )
        # A thought that quotes the sources would take their credit.
        self.template_options = {"enable_thinking": False, **(template_options or {})}
        self._is_chat = self.is_message or (has_template and self._shows_template(json.loads(bare)))
        self._start, self._end = self._special_ends()
        self.bare, self.full = self.ids([bare, self.write(list(range(len(passages))))])

    def write(self, present: list[int]) -> str:
        """The prompt's text, or the messages that follow the chat's history, as JSON."""
        written = self._prompt(self.question, [self._passages[i] for i in present])
        if isinstance(written, list | tuple) and written:
            return json.dumps(list_messages(written, "What prompt returned"))
        if not isinstance(written, str):
            raise TypeError(
                f"prompt returned {reprlib.repr(written)}. It must return a str, or chat messages."
            )
        return json.dumps(_turns(written) if self._wraps else written)

    def ids(self, texts: list[str], n_answer_tokens: int = 1) -> list[list[int]]:
        """The ids of written prompts, which the model can read with an answer of that length."""
        rows = [
            self._text_ids(one) if isinstance(one, str) else self._chat_ids(self._history + one)
            for one in map(json.loads, texts)
        ]
        if not all(rows):
            raise ValueError(
                "prompt gave a text with no token, so the answer has nothing to follow. It must "
                "give one even when no source is present."
            )
        self.check_room(max(map(len, rows)), n_answer_tokens)
        return rows

    def check_room(self, longest: int, n_answer_tokens: int) -> None:
        if self.model.is_encoder_decoder:
            lengths = {"The prompt has": longest, "The answer has": n_answer_tokens}
        else:
            both = f"The prompt of {longest} tokens and the answer have"
            lengths = {"The prompt has": longest, both: longest + n_answer_tokens}
        for subject, length in lengths.items():
            if length > (limit := self.model.limit):
                raise ValueError(
                    f"{subject} {length} tokens, and the model reads at most {limit}. Pass "
                    "fewer or shorter sources, or a model with a longer context."
                )

    def markup_before_an_answer(self) -> str:
        """What a finished chat has between the prompt and the answer, such as an empty thought."""
        if not self.is_message:
            return ""
        asked = self._chat(_turns(_QUESTION))
        answered = self._chat(_turns(_QUESTION, _ANSWER), ask=False)
        between, found, _ = answered.removeprefix(asked).partition(_ANSWER)
        return between if answered.startswith(asked) and found and "<" in between else ""

    def _chat(self, messages: Messages, ask: bool = True, tokenize: bool = False) -> Any:
        options = {"add_generation_prompt": ask, **self.template_options}
        try:
            return self.tokenizer.apply_chat_template(
                messages, **options, tokenize=tokenize, return_dict=tokenize
            )
        except Exception as error:  # A template is a program, and may object in any way.
            raise ValueError(f"The model's chat template refuses the messages: {error}") from error

    def _chat_ids(self, messages: Messages) -> list[int]:
        return list(self._chat(messages, tokenize=True)["input_ids"])

    def _shows_template(self, text: str) -> bool:
        """Whether a text has what the chat template puts after a user's message."""
        chats = (self._chat(_turns(_QUESTION), ask) for ask in (False, True))
        return any((end := chat.partition(_QUESTION)[2].strip()) and end in text for chat in chats)

    def _special_ends(self) -> tuple[list[int], list[int]]:
        """The special tokens that belong before a prompt's text, and after it."""
        tokenizer = self.tokenizer
        if self._is_chat:
            return [i for i in self._chat_ids(_turns("a"))[:1] if i == tokenizer.bos_token_id], []
        ids, added = (
            tokenizer("a", return_special_tokens_mask=True)[name]
            for name in ("input_ids", "special_tokens_mask")
        )
        start, end = ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
        # After an end token, a decoder would begin a new text.
        return start, end if self.model.is_encoder_decoder else []

    def _text_ids(self, text: str) -> list[int]:
        """With each special end once, whether or not the text spells it out."""
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        start = [] if ids[: len(self._start)] == self._start else self._start
        end = [] if ids[-len(self._end) :] == self._end else self._end
        return start + ids + end


def _turns(*texts: str) -> Messages:
    """A user's message, and perhaps the reply."""
    roles = zip(("user", "assistant"), texts, strict=False)
    return [{"role": role, "content": text} for role, text in roles]
