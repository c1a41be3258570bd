"""The prompts of a question, and their token ids as the model was trained to read them."""

from collections.abc import Callable, Mapping
from typing import Any

from ._classifier import max_tokens

Prompt = Callable[[str, list[str]], str]
_QUESTION, _ANSWER = "QUESTION-GOES-HERE", "ANSWER-GOES-HERE"


def check_language_model(model: Any, tokenizer: Any) -> None:
    if not (hasattr(model, "can_generate") and model.can_generate()):
        raise TypeError(
            f"model is a {type(model).__name__}, which generates no text. Load it with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM, or pass a function to explain_parts."
        )
    if not hasattr(tokenizer, "model_max_length"):
        raise TypeError(
            f"tokenizer is a {type(tokenizer).__name__}. Pass what AutoTokenizer.from_pretrained "
            "returns."
        )


def default_prompt(question: str, sources: list[str]) -> str:
    return "\n\n".join(["Context:", *sources, f"Question: {question}\nAnswer:"])


class Prompts:
    """Writes the prompt for any choice of the passages, and gives its ids.

    Attributes:
        is_message: Whether what it writes is a user's message, which the chat template wraps.
        template_options: What the chat template is given.
        limit: The most tokens that the model reads.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        question: str,
        passages: list[str],
        prompt: Prompt | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not (prompt is None or callable(prompt)):
            raise TypeError("prompt must be a function of the question and a list of passages.")
        self.model, self.tokenizer, self.limit = model, tokenizer, max_tokens(model, tokenizer)
        self._question, self._passages, self._prompt = question, passages, prompt or default_prompt
        has_template = bool(getattr(tokenizer, "chat_template", None))
        self.is_message = has_template and prompt is None
        if not (template_options is None or isinstance(template_options, Mapping)):
            raise TypeError("chat_template_kwargs must be a dict from names to values.")
        if template_options and not self.is_message:
            raise ValueError(
                "No chat template would get chat_template_kwargs, since the tokenizer has none or "
                "prompt= replaces it. Leave it out."
            )
        # A thought that quotes the sources would take their credit.
        self.template_options = {"enable_thinking": False, **(template_options or {})}
        bare = self.write([])
        self._is_chat = self.is_message or (has_template and self._shows_template(bare))
        self._start, self._end = self._special_ends()
        self.bare, self.full = self.ids([bare, self.write(list(range(len(passages))))])

    def write(self, present: list[int]) -> str:
        text = self._prompt(self._question, [self._passages[i] for i in present])
        if not isinstance(text, str):
            raise TypeError(f"prompt returned a {type(text).__name__}. It must return a str.")
        return text

    def ids(self, texts: list[str], n_answer_tokens: int = 1) -> list[list[int]]:
        """The ids of written prompts, which the model can read with an answer of that length."""
        rows = [self._chat_ids(text) if self.is_message else self._text_ids(text) for text in texts]
        if not all(rows):
            raise ValueError(
                "prompt gave a text with no token, so the answer has nothing to follow. It must "
                "give one even when no source is present."
            )
        self.check_room(max(map(len, rows)), n_answer_tokens)
        return rows

    def check_room(self, longest: int, n_answer_tokens: int) -> None:
        if self.model.config.is_encoder_decoder:
            lengths = {"The prompt has": longest, "The answer has": n_answer_tokens}
        else:
            both = f"The prompt of {longest} tokens and the answer have"
            lengths = {"The prompt has": longest, both: longest + n_answer_tokens}
        for subject, length in lengths.items():
            if length > self.limit:
                raise ValueError(
                    f"{subject} {length} tokens, and the model reads at most {self.limit}. Pass "
                    "fewer or shorter sources, or a model with a longer context."
                )

    def markup_before_an_answer(self) -> str:
        """What a finished chat has between the prompt and the answer, such as an empty thought."""
        if not self.is_message:
            return ""
        asked, answered = self._chat(_QUESTION), self._chat(_QUESTION, _ANSWER, ask=False)
        between, found, _ = answered.removeprefix(asked).partition(_ANSWER)
        return between if answered.startswith(asked) and found and "<" in between else ""

    def _chat(self, *turns: str, ask: bool = True, tokenize: bool = False) -> Any:
        roles = zip(("user", "assistant"), turns, strict=False)
        return self.tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in roles],
            **{"add_generation_prompt": ask, **self.template_options},
            tokenize=tokenize,
            return_dict=tokenize,
        )

    def _chat_ids(self, message: str) -> list[int]:
        return list(self._chat(message, tokenize=True)["input_ids"])

    def _shows_template(self, text: str) -> bool:
        """Whether a text has what the chat template puts after a user's message."""
        endings = (self._chat(_QUESTION, ask=ask).partition(_QUESTION)[2] for ask in (False, True))
        return any(ending.strip() and ending.strip() in text for ending in endings)

    def _special_ends(self) -> tuple[list[int], list[int]]:
        """The special tokens that belong before a prompt's text, and after it."""
        tokenizer = self.tokenizer
        if self._is_chat:
            return [i for i in self._chat_ids("a")[:1] if i == tokenizer.bos_token_id], []
        ids, added = (
            tokenizer("a", return_special_tokens_mask=True)[name]
            for name in ("input_ids", "special_tokens_mask")
        )
        start, end = ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
        # After an end token, a decoder would begin a new text.
        return start, end if self.model.config.is_encoder_decoder else []

    def _text_ids(self, text: str) -> list[int]:
        """With each special end once, whether or not the text spells it out."""
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        start = [] if ids[: len(self._start)] == self._start else self._start
        end = [] if ids[-len(self._end) :] == self._end else self._end
        return start + ids + end
