"""The arguments of ``captum-api image``."""

import argparse
from pathlib import Path
from typing import Any

from .. import _arguments
from .._arguments import positive_int

DEFAULT_MODEL = "microsoft/resnet-50"
MAPS = ("class", "api", "shapley")
SUBFOLDERS = "subfolders"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "image",
        help="explain an image classifier on photographs",
        description="Draw the class map, the API map and the Shapley map of photographs.",
    )
    parser.add_argument(
        "photographs",
        nargs="*",
        type=Path,
        metavar="PHOTO",
        help="a photograph; or several, or a folder, as a job that can be resumed; "
        "default: scikit-image's cat",
    )
    _arguments.add_out(parser)
    parser.add_argument(
        "--maps",
        type=_map_names,
        metavar="NAMES",
        help=f"which maps, in which order; class says why this class; default: {','.join(MAPS)}",
    )
    _add_model(parser.add_argument_group("the model"))
    _add_question(parser.add_argument_group("what is explained"))
    _add_report(parser.add_argument_group("the report on a folder"))
    _add_effort(parser)
    parser.add_argument("--compare", action="store_true", help="compare with other methods")
    parser.add_argument("--check", action="store_true", help="test how far to trust the maps")
    parser.set_defaults(run=f"{__name__}._run")


def _map_names(text: str) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not names or not set(names) <= set(MAPS):
        raise argparse.ArgumentTypeError(f"expected some of {','.join(MAPS)}, got {text!r}")
    return names


def _add_model(group: Any) -> None:
    add = group.add_argument
    add(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME_OR_FOLDER",
        help="a Hugging Face name or folder (transformers or timm), timm:NAME or "
        f"torchvision:NAME; default: {DEFAULT_MODEL}",
    )
    add("--weights", type=Path, metavar="FILE", help="a checkpoint for torchvision: or timm:NAME")
    add("--weights-key", metavar="KEY", help="which model, if the checkpoint holds several")
    add("--labels", type=Path, metavar="FILE", help="class names, one a line")
    add("--size", type=positive_int, metavar="PIXELS", help="the crop, for torchvision and timm")
    _arguments.add_outputs(group)


def _add_question(group: Any) -> None:
    group.add_argument("--target", metavar="CLASS", help="index or label; default: the predicted")
    group.add_argument("--against", metavar="CLASS", help="ask why the target and not this class")
    features = group.add_mutually_exclusive_group()
    features.add_argument(
        "--grid", type=positive_int, default=14, metavar="N", help="N x N patches; default: 14"
    )
    features.add_argument(
        "--superpixels",
        type=positive_int,
        nargs="?",
        const=100,
        metavar="N",
        help="about N regions of similar colour (100) in place of patches",
    )
    group.add_argument(
        "--baseline",
        choices=("zero", "black", "mean", "blur"),
        default="zero",
        help="what replaces an absent patch; default: zero after normalisation",
    )
    _arguments.add_direction(group)
    _arguments.add_evidence(group)
    _arguments.add_backups(group)


def _add_report(group: Any) -> None:
    group.add_argument(
        "--truth",
        metavar=f"{SUBFOLDERS}|CSV",
        help="the true classes: the subfolders' names, or a table of files and classes; mistakes "
        "come first, explained as predicted against true",
    )
    group.add_argument(
        "--masks",
        type=Path,
        metavar="FOLDER",
        help="pictures of where the object is, named like the photographs; ranks the maps by "
        "their share outside it",
    )


def _add_effort(parser: argparse.ArgumentParser) -> None:
    _arguments.add_estimator(parser, (*_arguments.FORWARD_ESTIMATORS, *_arguments.SLOPES))
    _arguments.add_sampling(parser)
    parser.add_argument(
        "--stride",
        type=positive_int,
        metavar="S",
        help="takes --estimator gradient, adding this many patches at each step; 1 is the paper's",
    )
    parser.add_argument(
        "--shapley-samples",
        type=positive_int,
        metavar="K",
        help="the Shapley map's own walks",
    )
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="of --estimator gradient's slopes; auto takes bfloat16 where the hardware has it",
    )
    _arguments.add_device(parser)
