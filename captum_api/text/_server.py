"""The requests to a model behind a server, and their failures."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
WHICH_SERVERS = "Use a server that can score a given text, such as vLLM or llama-cpp-python."


class Rejected(ConnectionError):
    """The server answered, with an error."""


@dataclass(frozen=True)
class Completion:
    """A server's reply.

    Attributes:
        tokens: Each token's text, as the server spells it. With `echo`, the prompt's come first.
        scores: Their log probabilities. The very first has none.
        n_read: How many tokens the server made of the prompt.
        n_written: How many it added.
    """

    text: str
    is_cut: bool
    tokens: list[str]
    scores: list[float | None]
    n_read: int
    n_written: int


@dataclass(eq=False)
class Server:
    client: Any
    name: str

    @cached_property
    def listed(self) -> dict[str, dict[str, Any]]:
        """What the server says of each of its models, by name. Not every server has a list."""
        try:
            reply = self._request(self.client.get, "/models")
            return {model["id"]: model for model in json.loads(reply)["data"]}
        except (Rejected, ValueError, LookupError, TypeError):
            return {}

    def complete(self, prompt: str | list[int], max_tokens: int, **options: Any) -> Completion:
        options = {"model": self.name, "max_tokens": max_tokens, "temperature": 0, **options}
        reply = self._request(self.client.post, "/completions", body={"prompt": prompt, **options})
        try:
            record = json.loads(reply)
            choice, usage = record["choices"][0], record["usage"]
            found = choice["logprobs"] if "logprobs" in options else None
            tokens, scores = (found["tokens"], found["token_logprobs"]) if found else ([], [])
            return Completion(
                choice["text"] + "",
                choice.get("finish_reason") == "length",
                [token or "" for token, _ in zip(tokens, scores, strict=True)],
                [None if score is None else float(score) for score in scores],
                int(usage["prompt_tokens"]),
                int(usage["completion_tokens"]),
            )
        except (ValueError, LookupError, TypeError):
            pass
        raise ValueError(
            "The server's reply is no completion with the scores and the counts of its tokens: "
            f"{self.quoted(reply)}. {WHICH_SERVERS}"
        )

    def quoted(self, text: object, request: Any = None) -> str:
        """The start of what a server or the client said, without any key or address in it."""
        client, url = self.client, self.client.base_url
        headers = [*client.default_headers.items(), *getattr(request, "headers", {}).items()]
        login = b64encode(f"{url.username}:{url.password}".encode()).decode()
        secrets = [client.api_key, url.username, url.password, login, *url.params.values()]
        secrets += [value for name, value in headers if _SECRET_HEADER.search(name)]
        text = " ".join(str(text).split()).replace(url.host or "***", "***")
        # Word by word, since other signs may have been escaped.
        for word in sorted(re.findall(r"[\w-]{3,}", " ".join(map(str, secrets))), key=len)[::-1]:
            text = text.replace(word, "***")
        return text[:300].rstrip(".")

    def _request(self, send: Callable[..., str], path: str, **options: Any) -> str:
        """Raises outside the handler, since the client's own error holds the key."""
        import openai

        try:
            return send(path, cast_to=str, **options)
        except openai.APIStatusError as error:
            status, said = error.status_code, error.body
            said = said.get("message", said) if isinstance(said, dict) else said
            cause = self.quoted(said or "it gave no reason", error.request)
            if status in (401, 403):  # Such a reply may show a part of the key.
                cause = "it needs a key, or does not accept this one"
            elif status == 404:
                cause += ". Check the model's name, and the address, which often ends in /v1"
            elif status < 400:
                cause = "it redirects to another address. Give that one, if you trust it"
            failure: OSError = Rejected(f"The server answered with status {status}: {cause}.")
        except openai.APIError as error:
            cause = self.quoted(f"{error.message} {error.__cause__ or ''}", error.request)
            failure = ConnectionError(f"The server did not answer: {cause}.")
        raise failure
