"""Which method finds the sources of an answer, and at what cost?

    OMP_NUM_THREADS=1 python -m benchmarks.answers.run DATA_FOLDER

The folder holds rgb_counterfactual.jsonl. Every scored prompt is saved, so a second run goes on
from the first. Methods share those scores, except on the questions that are timed. The questions
with even numbers are for tuning (--half tune), and those with odd numbers for the report.
"""

import argparse
import math
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from torch import Tensor

from benchmarks.answers.methods import SMOL, T5, Methods, listing_scorer, load, storing_scorer
from benchmarks.answers.questions import Question, rgb, two_facts
from benchmarks.shared.checkouts import package_of
from benchmarks.shared.saved_results import RESULTS, remember, show, timed
from captum_api import Explanation


@dataclass(frozen=True)
class Study:
    """`kind` is "rgb", or the form of the answer to a question with two facts."""

    name: str
    model: str
    kind: str
    n_sources: int
    n_questions: int
    timed: Container[int]

    def question(self, folder: Path, index: int) -> Question:
        if self.kind == "rgb":
            return rgb(folder, self.n_sources)[index]
        return two_facts(index, self.n_sources, self.kind)


# SmolLM2 never answers with the bare name of a city.
CITY, SENTENCE = "{city}", "{person} works in {city}."
BOTH = "{person} works at {firm}, which is based in {city}."
STUDIES = [
    Study("rgb-smol", SMOL, "rgb", 8, 5, [5]),
    Study("rgb-t5", T5, "rgb", 8, 2, [3]),
    Study("two-facts-t5", T5, CITY, 8, 12, [9]),
    Study("two-facts-sentence-smol", SMOL, SENTENCE, 8, 4, [7]),
    Study("both-facts-smol", SMOL, BOTH, 8, 4, []),
    Study("rgb-20-t5", T5, "rgb", 20, 2, []),
]


def methods_for(study: Study, question: Question, index: int, *, shared: bool) -> Methods:
    scorer = storing_scorer(RESULTS / "answers" / f"{study.name}-{index}.json", reads=shared)
    return Methods(*load(study.model), question, index, scorer)


def tokens_and_seconds(model: Any, run: Callable[[], object]) -> dict[str, float]:
    """Tokens that enter the model, padding included, and CPU seconds."""
    counts: list[int] = []

    def count(_: Any, args: Any, kwargs: dict[str, Tensor]) -> None:
        given = (*args, kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
        counts.append(next(t for t in given if t is not None).shape[:2].numel())

    # Captum calls `forward` itself, past the outer model's hooks.
    is_pair = model.config.is_encoder_decoder
    with ExitStack() as hooks:
        for part in (model.encoder, model.decoder) if is_pair else (model.base_model,):
            hooks.enter_context(part.register_forward_pre_hook(count, with_kwargs=True))
        _, seconds = timed(run)
    return {"tokens": sum(counts), "seconds": seconds}


def cost(methods: Methods, run: Callable[[Methods], object]) -> dict[str, float]:
    spent = tokens_and_seconds(methods.model, lambda: run(methods))
    return spent | {"coalitions": methods.coalitions}


def costs(study: Study, question: Question, index: int, other: Path | None) -> list[dict[str, Any]]:
    def alone(run: Callable[[Methods], object]) -> dict[str, float]:
        return cost(methods_for(study, question, index, shared=False), run)

    def captum() -> dict[str, float]:
        if study.model == T5:  # LLMAttribution takes no encoder-decoder.
            return alone(Methods.sampled_shapley)
        seen: list[tuple[Tensor, float]] = []
        measured = alone(lambda methods: methods.llm_attribution(seen))
        rows, values = zip(*seen, strict=True)
        own = methods_for(study, question, index, shared=True).v(torch.stack(rows))
        return measured | {"largest gap": float((own - torch.tensor(values)).abs().max())}

    def of_other(methods: Methods) -> None:
        given = methods.model, methods.tokenizer, question.text, question.sources
        found = package_of(other, "text").explain_answer(*given, answer=question.answer, seed=index)
        methods.coalitions = found.n_evaluations

    runs = {"Lasso": lambda: alone(Methods.lasso), "API": lambda: alone(Methods.api)}
    if other:
        runs["API of the other checkout"] = lambda: alone(of_other)
    if study.n_sources == 8:
        runs["Captum Shapley"] = captum
        runs["leave-one-out"] = lambda: alone(Methods.leave_one_out)
        runs["solo"] = lambda: alone(lambda methods: methods.api(rule="solo"))
    return [
        {"study": study.name, "method": name}
        | remember("answers-costs", f"{study.name} {index} {name}", run)
        for name, run in runs.items()
    ]


def all_values(methods: Methods) -> dict[str, Tensor]:
    values = {"Lasso": methods.lasso(), "API": methods.api(), "each alone": methods.alone()}
    if methods.n == 8:
        values["leave-one-out"] = methods.leave_one_out()
        values["Captum Shapley"] = methods.sampled_shapley()
        values["API, probability"] = methods.api(scale="probability")
    return values


def quality(study: Study, question: Question, index: int) -> list[dict[str, Any]]:
    methods = methods_for(study, question, index, shared=True)
    if study.n_sources == 8:  # Only the roles adapt here, and one tree of all prompts is cheapest.
        asked: list[list[int]] = []
        all_values(Methods(*load(study.model), question, index, listing_scorer(asked)))
        methods.scorer(asked)
    case = {"study": study.name, "index": index}
    rows = {name: judge(values, question) for name, values in all_values(methods).items()}
    rows["API"] |= judge_roles(methods.explain(), question)
    if len(question.facts) == 2:
        without = torch.ones(2, study.n_sources, dtype=torch.bool)
        without[1, question.facts[0]] = False
        full, less = methods.v(without).tolist()
        rows["API"]["first fact: halves the probability"] = float(full - less >= math.log(2))
    return [case | {"method": name} | row for name, row in rows.items()]


def judge(values: Tensor, question: Question) -> dict[str, float]:
    supporting = question.supporting
    top = values.argsort(descending=True, stable=True)[: len(supporting)].tolist()
    return {
        "recall": len(set(top) & set(supporting)) / len(supporting),
        "weakest": float(values[supporting].min() / values[supporting].max().abs()),
    }


def judge_roles(explanation: Explanation, question: Question) -> dict[str, float]:
    """Shares of the supporting sources, and of the others. Every supporting one has a copy."""
    roles, supporting = pd.Series(explanation.roles[0]), question.supporting
    own, others = roles[supporting], roles.drop(supporting)
    return {
        "verdict: supported": float(explanation.support == ["supported"]),
        "supporting: kept": float((~own.index.isin(explanation.screened_out or [])).mean()),
        "supporting: backed up": (own == "backed up").mean(),
        "supporting: needed": (own == "needed").mean(),
        "supporting: against": (own == "against").mean(),
        "others: support": others.isin(["needed", "backed up"]).mean(),
        "others: against": (others == "against").mean(),
    }


def report(qualities: pd.DataFrame, spent: pd.DataFrame) -> None:
    summary = {
        "questions": ("recall", "size"),
        "recall": ("recall", "mean"),
        "error": ("recall", "sem"),
        "weakest over strongest": ("weakest", "median"),
    }
    show("Quality", qualities.groupby(["study", "method"]).agg(**summary))
    recalls = qualities.pivot(index=["study", "index"], columns="method", values="recall")
    leads = recalls.rsub(recalls["API"], axis=0).drop(columns="API").stack()
    show("API's lead in recall, paired", leads.groupby(["study", "method"]).agg(["mean", "sem"]))
    roles = qualities[qualities.method == "API"].groupby("study")
    show("Roles", roles[[column for column in qualities if ":" in column]].mean())
    means = spent.groupby(["study", "method"]).mean()
    means["seconds a coalition"] = means.seconds / means.coalitions
    show("Cost of one question", means)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", nargs="+", default=[study.name for study in STUDIES])
    parser.add_argument("--share", type=float, default=1, help="of each study's questions")
    parser.add_argument("--half", choices=("tune", "report"), default="report")
    parser.add_argument("--beside", type=Path, help="another checkout, whose cost is measured too")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    work = [
        (nth / study.n_questions, study, nth)
        for study in STUDIES
        if study.name in args.studies
        for nth in range(round(args.share * study.n_questions))
    ]
    qualities, spent = [], []
    for _, study, nth in sorted(work, key=lambda item: item[0]):
        index = 2 * nth + (args.half == "report")
        question = study.question(args.folder, index)
        if index in study.timed:
            spent += costs(study, question, index, args.beside)
        qualities += quality(study, question, index)
        print(f"{study.name} {index} done", flush=True)
    report(pd.DataFrame(qualities), pd.DataFrame(spent))


if __name__ == "__main__":
    main()
