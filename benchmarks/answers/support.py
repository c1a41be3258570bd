"""Is the verdict on an answer right?

    OMP_NUM_THREADS=1 python -m benchmarks.answers.support DATA_FOLDER

The folder holds rgb_counterfactual.jsonl. Each method's threshold is the best on the questions
with even numbers, for both models together. The figures are for those with odd numbers.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.metrics import roc_auc_score

from benchmarks.answers.claims import Claim, common_facts, from_rgb, traps
from benchmarks.answers.methods import SMOL, T5, Methods, load, storing_scorer
from benchmarks.answers.questions import Question
from benchmarks.shared.saved_results import RESULTS, remember, show
from captum_api.text._answer_tokens import given_answer, own_answer
from captum_api.text._prompts import Prompts
from captum_api.text._units import unit_spans
from captum_api.text._verdict import MIN_GAIN, overlapping, verdicts

MODELS = {"smol": SMOL, "t5": T5}
SCORES = ["gain", "largest weight", "word overlap"]
OWN_TOKENS = 32


def word_overlap(claim: Claim) -> float:
    """The largest share of the answer's new words, those not in the question, in one source."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.lower()))

    new = words(claim.answer or "") - words(claim.text)
    return max(len(new & words(source)) for source in claim.sources) / max(len(new), 1)


def methods_for(model: str, study: str, claim: Claim) -> Methods:
    scorer = storing_scorer(RESULTS / "answers" / f"{study}-{model}-{claim.index}.json", reads=True)
    question = Question(claim.text, claim.answer or "", claim.sources, [])
    return Methods(*load(MODELS[model]), question, claim.index, scorer)


def given(model: str, claim: Claim) -> dict[str, Any]:
    methods = methods_for(model, "support", claim)
    found = methods.explain()
    named = [role in ("needed", "backed up") for role in found.roles[0]]
    return {
        "gain": float(found.gain),
        "largest weight": float(methods.lasso().max()),
        "word overlap": word_overlap(claim),
        "support": found.support[0],
        "supporter named": named.pop(claim.index % 3),
        "others named": np.mean(named),
        "against": found.roles[0].count("against") / 3,
    }


def ends_only(model: str, claim: Claim) -> dict[str, Any]:
    """What `explain_answer` computes for the verdict, without the prompts for the values."""
    prompts = Prompts(*load(MODELS[model]), claim.text, claim.sources)
    tokens = (
        given_answer(prompts, claim.answer) if claim.answer else own_answer(prompts, OWN_TOKENS)
    )
    ends = [prompts.bare, prompts.full]
    scorer = prompts.model.scorer(tokens.opening, tokens.ids, *ends, None)
    by_token = scorer(ends, lambda count: None).tolist()
    return {"answer": tokens.text, "offsets": tokens.offsets, "ends": by_token}


def judged(model: str, study: str, claim: Claim) -> dict[str, Any]:
    """The verdicts on the first sentence, and on the fact as a span."""
    key = f"{model} {study} {claim.index} {claim.passages} {claim.form}"
    try:
        found = remember("answers-verdicts", key, lambda: ends_only(model, claim))
    except ValueError as error:
        if "wrote no answer" not in str(error):
            raise
        return {"states the fact": False, "support": "no answer"}
    start = found["answer"].lower().rfind(claim.fact.lower())
    places = [unit_spans(found["answer"], "sentence")[0], (start, start + len(claim.fact))]
    parts = overlapping(found["offsets"], places)
    (whole, span), _ = verdicts(torch.tensor(found["ends"]), parts, MIN_GAIN)
    states = 0 <= start < places[0][1]
    return {"states the fact": states, "support": whole, "as a span": span}


def best_threshold(scores: pd.Series, is_stated: pd.Series) -> float:
    """The middle of the lowest and the highest threshold that are right most often."""
    ordered = np.unique(scores)
    cuts = (ordered[1:] + ordered[:-1]) / 2
    right = np.array([((scores >= cut) == is_stated).sum() for cut in cuts])
    return float(np.mean(cuts[right == right.max()][[0, -1]]))


def report_given(cases: pd.DataFrame) -> None:
    cases = cases.assign(stated=cases.passages == "stated")
    tuning, cases = cases[cases["index"] % 2 == 0], cases[cases["index"] % 2 == 1]
    cuts = {score: best_threshold(tuning[score], tuning.stated) for score in SCORES}
    print(f"Best thresholds on the tuning half: {cuts}. The library's is {MIN_GAIN}.")
    at_ours = ((tuning.gain >= MIN_GAIN) == tuning.stated).mean()
    at_best = ((tuning.gain >= cuts["gain"]) == tuning.stated).mean()
    print(f"On that half, the library's is right in {at_ours:.1%}, and the best in {at_best:.1%}.")
    right = {s: (cases[s] >= cut) == cases.stated for s, cut in (cuts | {"gain": MIN_GAIN}).items()}
    table = pd.DataFrame(right)
    show("Right", table.groupby([cases.model, cases.form]).mean())
    show("Right, by passages", table.groupby(cases.passages).mean())
    areas = {score: roc_auc_score(cases.stated, cases[score]) for score in SCORES}
    show("In all", pd.DataFrame({"right": table.mean(), "area under the ROC curve": areas}))
    roles = cases.groupby(["passages", "support"])[["supporter named", "others named", "against"]]
    show("Roles", roles.mean().assign(cases=roles.size()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    claims = list(from_rgb(parser.parse_args().folder))
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()

    def table(some: list[Claim], measure: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"model": model} | vars(claim) | measure(model, claim)
            for claim in some
            for model in MODELS
        )

    report_given(table([claim for claim in claims if claim.answer], given))
    studies = {
        "rgb": [claim for claim in claims if not claim.answer and claim.index % 2],
        "common": list(common_facts()),
    }
    for study, some in studies.items():
        cases = table(some, lambda model, claim, study=study: judged(model, study, claim))
        rows = [cases.passages, cases["states the fact"], cases.model]
        show(f"The model's own answers: {study}", pd.crosstab(rows, cases.support))
    cases = table(list(traps()), lambda model, claim: judged(model, "traps", claim))
    supported = cases[["support", "as a span"]] == "supported"
    show("Traps called supported", supported.groupby([cases.form, cases.model]).sum().unstack())


if __name__ == "__main__":
    main()
