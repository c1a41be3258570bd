"""Arguments that several commands take."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FORWARD_ESTIMATORS = ("exact", "difference", "flips", "surrogate", "posterior")
SLOPES = {
    "gradient": "is the paper's quick, biased estimate from slopes",
    "steady_gradient": "comes closer to the paper's map in the same time",
}


class _Choice(argparse.Action):
    """Stores None for auto, so that a job's settings are the same with and without the flag."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        setattr(namespace, self.dest, None if value == "auto" else value)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def positive_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, such as 0.05, got {text!r}")
    return value


def share(text: str) -> float:
    if (value := positive_float(text)) > 1:
        raise argparse.ArgumentTypeError(f"expected a share up to 1, such as 0.2, got {text!r}")
    return value


def given_options(args: argparse.Namespace, *own: str) -> dict[str, Any]:
    """The options that every task takes, and the task's `own`, where they are not None."""
    shared = ("direction", "evidence", "backups", "estimator", "n_samples", "tolerance", "seed")
    return {name: value for name in (*own, *shared) if (value := getattr(args, name)) is not None}


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the folder for the results"
    )


def add_sampling(parser: argparse.ArgumentParser) -> None:
    """Add ``--n-samples`` and ``--tolerance``, which are None unless given, and ``--seed``."""
    parser.add_argument("--n-samples", type=positive_int, metavar="K", help="walks, or samples")
    parser.add_argument(
        "--tolerance",
        type=positive_float,
        metavar="SHARE",
        help="stop once the largest standard error is at most this share of the largest value; "
        "--n-samples is then the cap",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")


def add_outputs(parser: Any) -> None:
    parser.add_argument(
        "--outputs",
        action=_Choice,
        choices=("auto", "logits", "probabilities", "scores"),
        help="what the model returns; scores, as from a regression, have no probability; "
        "default: auto",
    )


def add_evidence(parser: Any) -> None:
    parser.add_argument(
        "--evidence",
        type=share,
        nargs="?",
        const=0.8,
        metavar="SHARE",
        help="find features that are enough for this share of the output's change (0.8), and "
        "features without which it is lost",
    )


def add_backups(parser: Any) -> None:
    parser.add_argument(
        "--backups",
        type=share,
        nargs="?",
        const=0.1,
        metavar="SHARE",
        help="find features that matter only once others are gone, and then by this share of the "
        "output's change (0.1)",
    )


def add_direction(parser: Any) -> None:
    parser.add_argument(
        "--direction",
        action=_Choice,
        choices=("auto", "up", "down"),
        help="whether API shows why the output is high (up) or low (down); default: auto, the side "
        "to which it moved from the baseline's",
    )


def add_estimator(parser: Any, names: Sequence[str] = (*FORWARD_ESTIMATORS, "gradient")) -> None:
    slopes = "".join(f"; {name} {SLOPES[name]}" for name in names if name in SLOPES)
    parser.add_argument(
        "--estimator",
        action=_Choice,
        choices=("auto", *names),
        help=f"default: auto, the best that uses forward passes{slopes}",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda, cuda:1, mps, ...; default: cuda if there is one"
    )
