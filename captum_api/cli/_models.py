"""`--model` and `--device`: one line for any failure, and no model that answers at random."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ._inputs import fingerprint


class Refusal(ValueError):
    """An error that goes on from the model's name, and already tells the user what to do."""


@contextmanager
def loading(name: str, advice: str, flag: str = "--model") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ValueError(f"{flag} {name} {refusal}") from None
    except Exception as error:  # Each library and the network fail in their own ways.
        reason = (str(error).strip() or repr(error)).splitlines()[0][:200]
        raise ValueError(f"{flag} {name} cannot be loaded ({reason}). {advice}") from error


def load_trained(kind: Any, name: str) -> Any:
    """A transformers model in float32, loaded quietly and without running code of its own."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, info = kind.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(key for key in info["missing_keys"] if "num_batches_tracked" not in key):
        expected = "language model" if model.can_generate() else "classifier"
        raise Refusal(
            f"is not a trained {expected}: it has no weights for {missing[0]}, so its answers "
            "would be random."
        )
    return model


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise Refusal("has no vocabulary. Save its tokenizer beside it.")
    return tokenizer


def load_with_tokenizer(kind: Any, name: str, advice: str) -> tuple[Any, Any]:
    with loading(name, advice):
        return load_trained(kind, name), load_tokenizer(name)


def hub_commit(name: str) -> str | None:
    """The commit of the Hub model OWNER/NAME[@REVISION] that has just been loaded."""
    from huggingface_hub import try_to_load_from_cache

    if os.path.isdir(name):
        return None
    repository, _, revision = name.partition("@")
    for file in ("config.json", "model.safetensors", "pytorch_model.bin"):
        path = try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(path, str):
            return Path(path).parent.name
    return None


def identity(name: str) -> dict[str, str | None]:
    """The settings that change when a transformers model does, and not when its folder is moved."""
    if os.path.isdir(name):
        return {"model": f"files {fingerprint(Path(name))}"}
    return {"model": name, "commit": hub_commit(name)}


def pick_device(name: str | None) -> torch.device:
    """The device that ``--device`` names. Under torchrun, ``cuda`` is this rank's own GPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            rank = int(os.environ.get("LOCAL_RANK", 0))
            device = torch.device("cuda", rank % max(torch.cuda.device_count(), 1))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"--device {name} cannot be used ({reason}); try --device cpu.") from error
    if device.type == "cuda":  # Or each rank would also take memory on the first GPU.
        torch.cuda.set_device(device)
    return device
