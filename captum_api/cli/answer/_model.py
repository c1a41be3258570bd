"""The model that answers: loaded here, or reached at the address of ``--server``."""

import argparse
import hashlib
import os
from typing import Any
from unittest import mock

from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from ..._base import public_name
from ...text import ServedModel
from .._models import identity, load_tokenizer, load_with_tokenizer, loading, pick_device
from . import KEY

_ADVICE = "Pass the Hugging Face name of a language model, or a folder from save_pretrained."
_TOKENIZER_ADVICE = "Pass the Hugging Face name of the served model, or its tokenizer's folder."


def open_model(args: argparse.Namespace) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    if args.server is not None:
        options = {"max_concurrency": args.max_concurrency} if args.max_concurrency else {}
        model = ServedModel(_client(args.server), args.model, **options)
        with loading(name := args.tokenizer or args.model, _TOKENIZER_ADVICE, "--tokenizer"):
            return model, load_tokenizer(name)
    device = pick_device(args.device)
    with loading(args.model, _ADVICE):
        config = AutoConfig.from_pretrained(args.model, trust_remote_code=False)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    local, tokenizer = load_with_tokenizer(kind, args.model, _ADVICE)
    return local.to(device), tokenizer


def model_settings(args: argparse.Namespace) -> dict[str, str | None]:
    """What a job's results depend on. A server may move, and its address is kept nowhere."""
    if args.server is None:
        return identity(args.model)
    return {
        "model": public_name(args.model),
        "served": hashlib.sha256(ascii(args.model).encode()).hexdigest()[:16],
        "tokenizer": identity(args.tokenizer or args.model)["model"],
    }


def _client(address: str) -> Any:
    try:
        import openai
    except ImportError:
        raise ValueError("--server needs a package: pip install openai.") from None
    key = os.environ.get(KEY, "").strip() or "no-key"  # The client insists on one.
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"{KEY} holds a character that no key has. Copy the key again.")
    # The client would send what these hold for OpenAI's own service, such as an account's ids.
    others = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    with mock.patch.dict(os.environ, others, clear=True):
        http_client = openai.DefaultHttpxClient(follow_redirects=False)
        return openai.OpenAI(base_url=address, api_key=key, http_client=http_client)
