"""``captum-api text``: explain one text, or a file with one text a line."""

import argparse
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from captum_api import Explanation, importance
from captum_api.cli import _arguments, _jobs
from captum_api.cli._terminal import printable, silence_libraries
from captum_api.text import explain_text

DEFAULT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
N_SHOWN = 10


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
    add("--pair", metavar="TEXT", help="the second text of a pair; with --file, of every line")
    add("--target", metavar="CLASS", help="a label or an index; default: the predicted class")
    add("--against", metavar="CLASS", help="explain the target's logit minus this class's")
    add("--unit", choices=("word", "token", "sentence"), default="word", help="default: word")
    add("--rule", choices=("api", "shapley"), default="api", help="default: api, with Shapley")
    add("--baseline", metavar="TOKEN", help="what replaces absent words; default: the mask token")
    add("--truncate", action="store_true", help="explain the part of a long text that fits")
    add("--top", type=_share, metavar="SHARE", help="underline this share of words, such as 0.2")
    add("--estimator", choices=("exact", "difference", "gradient"), help="default: by length")
    add("--stride", type=_arguments.positive_int, metavar="S", help="words a gradient step adds")
    _arguments.add_sampling(parser)
    _arguments.add_device(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.file is None and _jobs.is_shared():
        raise ValueError("torchrun shares the lines of --file; run one text without torchrun.")
    items = None if args.file is None else read_texts(args.file)
    device = _arguments.pick_device(args.device)
    _jobs.make_folder(args.out)
    model, tokenizer = _load(args.model)
    model.to(device)
    options = _options(args, model.config.id2label)
    # With no text, this checks the classes and the baseline, which would otherwise fail each line.
    explain_text(model, tokenizer, [], **options)

    def explain(text: str, folder: Path) -> Explanation:
        explanation = explain_text(
            model,
            tokenizer,
            text,
            text_pair=args.pair,
            show_progress=_jobs.is_first_rank(),
            **options,
        )
        _write(explanation, folder, args.top)
        return explanation

    if items is None:
        _print_summary(explain(args.text, args.out))
        print(f"See {printable(args.out / 'explanation.html')}")
        return 0

    def work(text: str, folder: Path) -> str:
        explanation = explain(text, folder)
        if _uses_colour():
            print(_coloured(explanation, explanation.values[0]))
        return f"{_prediction(explanation)}; {_top_words(explanation, explanation.values[0], 3)}"

    settings = {"command": "text", "pair": args.pair, "top": args.top, **options}
    settings["model"] = _model_identity(args.model, model)
    return _jobs.run_job(args.out, settings, items, work, lambda done: _summarise(done, args.out))


def read_texts(path: Path) -> list[_jobs.Item[str]]:
    """The lines that are not blank. Bytes that are not UTF-8 are kept, and fail their line only."""
    content = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in content:
        raise ValueError(f"{path} is UTF-16 or not text at all. Save it as plain text in UTF-8.")
    lines = enumerate((line.strip() for line in content.split("\n")), 1)
    items = [_jobs.Item(f"line {number}", line, line) for number, line in lines if line]
    if not items:
        raise ValueError(f"{path} holds no text. Write one text on each line.")
    return items


def _share(text: str) -> float:
    if (share := _arguments.positive_float(text)) > 1:
        raise argparse.ArgumentTypeError(f"expected a share up to 1, such as 0.2, got {text!r}")
    return share


def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    silence_libraries()
    try:
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub, the weights and the tokenizer each have their own kinds
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"--model {name} cannot be loaded ({reason}). Pass the Hugging Face name of a text "
            "classifier, or a folder written by save_pretrained."
        ) from error
    if loading["missing_keys"]:
        raise ValueError(
            f"--model {name} has no weights for {min(loading['missing_keys'])}, so its answers "
            "would be random. Pass a model that was trained to classify texts."
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"--model {name} has no vocabulary. Save its tokenizer beside it.")
    return model, tokenizer


def _model_identity(name: str, model: Any) -> str:
    """What changes when the weights do, and not when a folder is moved."""
    if Path(name).is_dir():
        return f"files {_jobs.fingerprint(Path(name))}"
    return f"{name}@{getattr(model.config, '_commit_hash', None)}"


def _options(args: argparse.Namespace, labels: dict[int, str]) -> dict[str, Any]:
    names = ("unit", "rule", "truncate", "estimator", "stride", "n_samples", "tolerance", "seed")
    options = {name: getattr(args, name) for name in names}
    options["baselines"] = args.baseline
    for name in ("target", "against"):
        typed = getattr(args, name)
        is_index = typed is not None and typed.isdecimal() and typed not in labels.values()
        options[name] = int(typed) if is_index else typed
    return {name: value for name, value in options.items() if value is not None}


def _write(explanation: Explanation, folder: Path, top: float | None) -> None:
    from captum_api.visualization import text_html

    explanation.save(folder / "explanation.safetensors")
    _jobs.write_text(folder / "explanation.html", text_html(explanation, top=top))
    frame = explanation.to_frame().drop(columns=["example", "feature_id"])
    assert explanation.spans is not None
    frame[["text", "start", "end"]] = explanation.spans.numpy()
    fields = ("texts", "target", "target_name", "probability", "rule", "estimator", "n_samples")
    record = {
        "format_version": 1,
        **{name: getattr(explanation, name) for name in (*fields, "n_evaluations")},
        "output": float(explanation.output),
        "baseline_output": float(explanation.baseline_output),
        # One walk leaves the standard error unknown, and JSON has no NaN.
        "features": frame.astype(object).where(frame.notna(), None).to_dict("records"),
    }
    _jobs.write_json(folder / "explanation.json", record)


def _summarise(folders: list[Path], out: Path) -> None:
    """Report the words that the model relies on most, whatever their case."""
    from captum_api.visualization import plot_importance

    loaded = (Explanation.load(folder / "explanation.safetensors") for folder in folders)
    table = importance(
        replace(e, feature_names=[name.lower() for name in e.feature_names or []]) for e in loaded
    )
    records = table.reset_index().to_dict("records")
    _jobs.write_json(out / "importance.json", {"format_version": 1, "features": records})
    with _jobs.atomic(out / "importance.png") as temporary:
        plot_importance(table).savefig(temporary, dpi=150)
    print(f"Relied on most, over {len(folders)} text(s):\n  mean |value|   mean  count  feature")
    for row in records[:N_SHOWN]:
        numbers = f"{row['mean_abs']:14.2f} {row['mean']:+6.2f} {row['count']:6}"
        print(f"{numbers}  {printable(row['feature'])}")


def _print_summary(explanation: Explanation) -> None:
    from captum_api.visualization._text import text_maps

    walks = f", {explanation.n_samples} walks" if explanation.n_samples else ""
    print(
        f"{printable(_prediction(explanation))}; {explanation.estimator} estimator{walks}, "
        f"{explanation.n_evaluations:,} evaluations"
    )
    for title, values in text_maps(explanation).items():
        if _uses_colour():
            print(f"{title:8}{_coloured(explanation, values)}")
        top_words = printable(_top_words(explanation, values, 5))
        print(f"{'' if _uses_colour() else title:8}{top_words}")


def _prediction(explanation: Explanation) -> str:
    if explanation.probability is None:
        return f"{explanation.target_name} (output {float(explanation.output):.3g})"
    return f"{explanation.target_name} (probability {explanation.probability:.3f})"


def _top_words(explanation: Explanation, values: torch.Tensor, count: int) -> str:
    names = explanation.feature_names or []
    top = values.abs().argsort(descending=True, stable=True)[:count].tolist()
    return ", ".join(f"{names[i]} {values[i]:+.2f}" for i in top)


def _uses_colour() -> bool:
    wanted = sys.stdout.isatty() or os.environ.get("FORCE_COLOR")
    return bool(wanted) and not os.environ.get("NO_COLOR")


def _coloured(explanation: Explanation, values: torch.Tensor) -> str:
    """The text on one line, in black on the page's colours."""
    from captum_api.visualization._text import text_colours, text_pieces

    colours = text_colours(values)

    def paint(piece: str, feature: int | None) -> str:
        shown = " ".join(map(printable, re.split(r"\s+", piece)))
        if feature is None:
            return shown
        return "\x1b[38;5;16;48;2;{};{};{}m{}\x1b[0m".format(*colours[feature], shown)

    return " | ".join("".join(paint(*p) for p in pieces) for pieces in text_pieces(explanation))
