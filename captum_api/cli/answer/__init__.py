"""The arguments of ``captum-api answer``."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import _arguments

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "CAPTUM_API_SERVER_KEY"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "answer",
        help="find the sources that a language model's answer rests on",
        description="Find the sources that each sentence of a language model's answer rests on.",
    )
    asked = parser.add_mutually_exclusive_group(required=True)
    asked.add_argument("question", nargs="?", metavar="QUESTION", help="the question, in quotes")
    asked.add_argument(
        "--file",
        type=Path,
        help='JSON lines with "question" (a text or chat messages), "sources" (texts or documents) '
        'and, if known, "answer"',
    )
    _arguments.add_out(parser)
    add = parser.add_argument
    add(
        "--sources",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="UTF-8 text files, or folders of them; with --file, for the lines that have none",
    )
    add(
        "--unit",
        choices=("paragraph", "sentence"),
        default="paragraph",
        help="how a text is split into sources; default: paragraph",
    )
    add("--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s")
    add(
        "--server",
        type=_address,
        metavar="URL",
        help="use the --model of this server, such as http://localhost:8000/v1, which gets the "
        f"questions and the sources; its key is read from {KEY}",
    )
    add("--tokenizer", metavar="NAME_OR_FOLDER", help="that of the served model; default: --model")
    add(
        "--max-concurrency",
        type=_arguments.positive_int,
        metavar="N",
        help="the most requests to the server at a time; default: 8",
    )
    add("--answer", metavar="TEXT", help="the answer to explain; default: the model's own")
    add(
        "--span",
        action="append",
        metavar="TEXT",
        help="a part of the answer to explain, which may be repeated; default: each sentence",
    )
    add("--prompt", type=_template, metavar="TEXT", help="a prompt with {question} and {sources}")
    add(
        "--rule",
        choices=("api", "shapley", "solo"),
        default="api",
        help="solo gives only the verdict and each source alone; default: api, with Shapley",
    )
    add(
        "--min-gain",
        type=float,
        metavar="NATS",
        help="how much the sources must add to a sentence for it to count as supported",
    )
    add("--scale", choices=("log", "probability"), default="log", help="default: log")
    add(
        "--screen",
        type=_arguments.positive_int,
        metavar="N",
        help="screen the sources and keep at most N; default: of more than 12, keep 8 or as many "
        "as the answer needs",
    )
    add(
        "--max-new-tokens",
        type=_arguments.positive_int,
        metavar="N",
        help="the longest that the model's own answer may be; default: 128",
    )
    _arguments.add_direction(parser)
    _arguments.add_evidence(parser)
    _arguments.add_backups(parser)
    _arguments.add_estimator(parser, _arguments.FORWARD_ESTIMATORS)
    _arguments.add_sampling(parser)
    _arguments.add_device(parser)
    parser.set_defaults(run=f"{__name__}._run")


def _address(text: str) -> str:
    """No message repeats it, since it may hold a key."""
    if "@" in text or "?" in text:
        raise argparse.ArgumentTypeError(f"expected no password or query; put the key in {KEY}")
    with suppress(ValueError):
        url = urlsplit(text := text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text
    raise argparse.ArgumentTypeError("expected an address such as http://localhost:8000/v1")


def _template(text: str) -> str:
    if "{question}" not in text or "{sources}" not in text:
        raise argparse.ArgumentTypeError("expected a text that holds {question} and {sources}")
    return text
