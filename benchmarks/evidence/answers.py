"""What a default answer costs on a real model, and whom its roles name.

    python -m benchmarks.evidence.answers DATA

It calls only `explain_answer`, so it can measure an earlier version too.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers

from benchmarks.answers.questions import Question, clip, rgb, two_facts
from benchmarks.shared.saved_results import show
from captum_api.text import explain_answer


def measure(model: Any, tokenizer: Any, question: Question) -> dict[str, float]:
    tokens: list[int] = []

    def count(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        tokens.append(int(kwargs["attention_mask"].sum()))

    with model.encoder.register_forward_pre_hook(count, with_kwargs=True):
        found = explain_answer(
            model, tokenizer, question.text, question.sources, answer=question.answer, seed=0
        )
    supports = pd.Series(found.roles[0]).isin(["needed", "backed up"])
    return {
        "prompts": found.n_evaluations,
        "tokens": sum(tokens),
        "kept": len(question.sources) - len(found.screened_out or []),
        "supporters named": supports[question.supporting].mean(),
        "others named": supports.drop(question.supporting).mean(),
    }


def three_copies(folder: Path, index: int, n: int) -> Question:
    one = rgb(folder, n)[index]
    return Question(one.text, one.answer, [clip(s, one.answer) for s in one.sources], one.facts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with rgb_counterfactual.jsonl")
    parser.add_argument("--model", default="google/flan-t5-small", help="an encoder-decoder")
    parser.add_argument("--sources", type=int, nargs="+", default=[8, 20])
    parser.add_argument("--questions", type=int, nargs="+", default=[1, 3])
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    rows = [
        {"kind": kind, "sources": n} | measure(model.eval(), tokenizer, question)
        for n in args.sources
        for index in args.questions
        for kind, question in {
            "three copies": three_copies(args.data, index, n),
            "two facts": two_facts(index, n),
        }.items()
    ]
    show("Each question", pd.DataFrame(rows))
    show("Means", pd.DataFrame(rows).groupby(["sources", "kind"]).mean())
