"""What do default calls of `explain_text` and `explain_answer` cost, beside another checkout's?

    OMP_NUM_THREADS=1 python -m benchmarks.text.checks CHECKOUT

The two take turns in one process. Times are the least CPU seconds of the repeats.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.answers.questions import two_facts
from benchmarks.answers.run import SMOL, load, tokens_and_seconds
from benchmarks.shared.checkouts import package_of
from benchmarks.shared.saved_results import show
from captum_api import text
from captum_api.cli.text import DEFAULT_MODEL

WORDS = (
    "the film runs for two hours and was shot in a small town in the north with a local cast and "
    "it is not bad at all"
)


def cases() -> Iterator[tuple[str, str, int, tuple[Any, ...]]]:
    """A name, a function, how often it is called, and its arguments."""
    model = AutoModelForSequenceClassification.from_pretrained(DEFAULT_MODEL)
    classifier = model, AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    for n, repeats in ((7, 3), (27, 1)):
        last_words = " ".join(WORDS.split()[-n:])
        yield f"DistilBERT, {n} words", "explain_text", repeats, (*classifier, last_words)
    question = two_facts(1, 8)
    for name in (SMOL, "google/flan-t5-small"):
        for n, repeats in ((3, 3), (8, 1)):
            arguments = (*load(name), question.text, question.sources[:n])
            yield f"{name}, {n} sources", "explain_answer", repeats, arguments


def measure(function: Any, arguments: tuple[Any, ...]) -> dict[str, float]:
    results, call = [], partial(function, *arguments, seed=0)
    spent = tokens_and_seconds(arguments[0], lambda: results.append(call()))
    return spent | {"evaluations": results[0].n_evaluations}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sides = {"other": package_of(args.checkout, "text"), "this": text}
    rows = [
        {"case": case, "side": side} | measure(getattr(package, function), arguments)
        for case, function, repeats, arguments in cases()
        if args.only in case
        for side, package in [*sides.items()] * repeats
    ]
    least = pd.DataFrame(rows).groupby(["side", "case"]).min()
    show("A default call", least.unstack("side"))
    show("This checkout over the other", least.loc["this"] / least.loc["other"])


if __name__ == "__main__":
    main()
