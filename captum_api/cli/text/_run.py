"""Run ``captum-api text`` on one text, or on a file with one text a line."""

import argparse
from typing import Any

from transformers import AutoModelForSequenceClassification

from ...explanation import Explanation
from ...text import explain_text
from .._arguments import given_options
from .._folder import Folder
from .._inputs import read_texts
from .._jobs import JOB_FILES, run_job
from .._models import identity, load_with_tokenizer, pick_device
from .._ranks import is_first_rank, is_shared
from .._terminal import printable
from ._report import FILES, SUMMARY_FILES, print_summary, report_line, summarise, write_result

ADVICE = "Pass the Hugging Face name of a text classifier, or a folder from save_pretrained."


def run(args: argparse.Namespace) -> int:
    if args.file is None and is_shared():
        raise ValueError("torchrun shares the lines of --file; run one text without torchrun.")
    items = None if args.file is None else read_texts(args.file)
    device = pick_device(args.device)
    out = Folder(args.out, FILES if items is None else JOB_FILES + SUMMARY_FILES, [args.file])
    model, tokenizer = load_with_tokenizer(AutoModelForSequenceClassification, args.model, ADVICE)
    model.to(device)
    options = _options(args, model.config.id2label)
    # With no text, this checks the classes and the baseline, which would otherwise fail each line.
    explain_text(model, tokenizer, [], **options)

    def explain(text: str, folder: Folder) -> Explanation:
        extras = {"text_pair": args.pair, "show_progress": is_first_rank()}
        explanation = explain_text(model, tokenizer, text, **options | extras)
        write_result(explanation, folder, args.top)
        return explanation

    if items is None:
        print_summary(explain(args.text, out))
        print(f"See {printable(args.out / 'explanation.html')}")
        return 0

    def work(text: str, folder: Folder) -> str:
        return report_line(explain(text, folder))

    settings = {"command": "text", "pair": args.pair, "top": args.top, **options}
    settings |= identity(args.model)
    return run_job(out, settings, items, work, summarise, FILES)


def _options(args: argparse.Namespace, labels: dict[int, str]) -> dict[str, Any]:
    options = given_options(args, "unit", "rule", "truncate", "stride", "outputs")
    options["baselines"] = args.baseline
    for name in ("target", "against"):  # A job's settings hold an index as a number.
        typed = getattr(args, name)
        is_index = typed is not None and typed.isdecimal() and typed not in labels.values()
        options[name] = int(typed) if is_index else typed
    return {name: value for name, value in options.items() if value is not None}
