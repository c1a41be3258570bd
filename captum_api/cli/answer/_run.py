"""Run ``captum-api answer`` on one question, or on a file with one question a line."""

import argparse
import hashlib
import json
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..._base import public_name
from ...explanation import Explanation
from ...text import Prompts, check_min_gain, explain_answer
from .._arguments import given_options
from .._folder import Folder
from .._inputs import Item, namer
from .._jobs import JOB_FILES, run_job
from .._ranks import is_shared, shows_progress
from .._terminal import printable, report
from ._inputs import Question, list_sources, parse_question, read_passages, read_questions
from ._model import model_settings, open_model
from ._overview import OVERVIEW_FILES, write_overview
from ._report import FILES, print_summary, report_line, write_result


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    files = list_sources(args.sources or [], [args.file, Path(args.tokenizer or args.model)])
    passages = read_passages(files, args.unit) if args.sources else {}
    name_of = namer(args.sources or [])
    sources = {name_of(file) + place: text for (file, place), text in passages.items()} or None
    lines = None if args.file is None else read_questions(args.file)
    names = FILES if lines is None else JOB_FILES + OVERVIEW_FILES
    out = Folder(args.out, names, [args.file, *files])
    model, tokenizer = open_model(args)
    prompt = args.prompt and _filling(args.prompt)
    options = given_options(args, "rule", "min_gain", "scale", "screen", "max_new_tokens")

    def explain(question: Question, folder: Folder, label: str = "") -> Explanation:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            explanation = explain_answer(
                model,
                tokenizer,
                question.text,
                question.sources,
                answer=question.answer,
                spans=args.span or "sentences",
                prompt=prompt,
                show_progress=shows_progress(),
                **options,
            )
        messages = list(dict.fromkeys(str(warning.message) for warning in caught))
        for message in messages:
            report("warning", label + message)
        write_result(explanation, folder, messages)
        return explanation

    if lines is None:
        assert sources is not None
        print_summary(explain(Question(args.question, sources, args.answer), out))
        print(f"See {printable(args.out / 'explanation.html')}")
        return 0

    def work(line: Item[str], folder: Folder) -> str:
        question = parse_question(line.value, args.unit, sources)
        return report_line(explain(question, folder, f"{line.name}: "))

    if args.server:  # A server that cannot be used ends the job at once, and not line by line.
        prompts = Prompts(model, tokenizer, "Why?", [], prompt)
        prompts.model.check(prompts.bare)
    settings = {"command": "answer", "unit": args.unit, "prompt": args.prompt, **options}
    settings |= model_settings(args)
    # A line is done again when the sources that it may fall back on have changed.
    as_typed = {f"{file}{place}": text for (file, place), text in passages.items()} or None
    shared = hashlib.sha256(json.dumps(as_typed).encode()).hexdigest()
    items = [Item(line.name, line.content + shared, line) for line in lines]
    overview = partial(write_overview, public_name(args.model), lines)
    return run_job(out, settings, items, work, overview, FILES)


def _check_arguments(args: argparse.Namespace) -> None:
    check_min_gain(args.min_gain or 0)
    if args.server is None and (args.tokenizer or args.max_concurrency):
        raise ValueError("--tokenizer and --max-concurrency are for a model behind --server.")
    if args.file is not None:
        if args.answer is not None or args.span:
            raise ValueError('--answer and --span are for one question; a line takes "answer".')
    elif is_shared():
        raise ValueError("torchrun shares the lines of --file; run one question without torchrun.")
    elif not args.sources:
        raise ValueError("a question needs --sources: text files, or folders of them.")


def _filling(template: str) -> Callable[[str, list[str]], str]:
    """Other braces, in the template or in what fills it, stay as they are."""

    def prompt(question: str, sources: list[str]) -> str:
        fields = {"{question}": question, "{sources}": "\n\n".join(sources)}
        return re.sub(r"\{question\}|\{sources\}", lambda match: fields[match[0]], template)

    return prompt
