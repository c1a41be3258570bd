"""The arguments of ``captum-api text``."""

import argparse
from pathlib import Path
from typing import Any

from .. import _arguments

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "text",
        help="explain a text classifier by words",
        description="Explain a Hugging Face text classifier by the words of a text.",
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", metavar="TEXT", help="the text, in quotes")
    source.add_argument("--file", type=Path, help="a UTF-8 file with one text a line")
    _arguments.add_out(parser)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, metavar="NAME_OR_FOLDER", help="default: %(default)s")
    _arguments.add_outputs(parser)
    add("--pair", metavar="TEXT", help="the second text of a pair; with --file, of every line")
    add("--target", metavar="CLASS", help="a label or an index; default: the predicted class")
    add("--against", metavar="CLASS", help="explain the target's logit minus this class's")
    _arguments.add_direction(parser)
    _arguments.add_evidence(parser)
    _arguments.add_backups(parser)
    add("--unit", choices=("word", "token", "sentence"), default="word", help="default: word")
    add("--rule", choices=("api", "shapley"), default="api", help="default: api, with Shapley")
    add("--baseline", metavar="TOKEN", help="what replaces absent words; default: the mask token")
    add("--truncate", action="store_true", help="explain the part of a long text that fits")
    add(
        "--top",
        type=_arguments.share,
        metavar="SHARE",
        help="underline this share of words, such as 0.2",
    )
    _arguments.add_estimator(parser)
    add(
        "--stride",
        type=_arguments.positive_int,
        metavar="S",
        help="the words that each step of --estimator gradient adds; above 1 it implies that",
    )
    _arguments.add_sampling(parser)
    _arguments.add_device(parser)
    parser.set_defaults(run=f"{__name__}._run")
