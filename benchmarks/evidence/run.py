"""How small the sets of evidence are, and what the search costs.

    python -m benchmarks.evidence.run DATA

On sentences, the search runs beside the table of all coalitions, which gives the smallest
sufficient set that exists, and the fewest top words by exact Shapley value that are enough.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from benchmarks.shared.saved_results import remember, show
from benchmarks.text.run import Bench, Sentence
from captum_api import AggregatedPositiveInteractions, InteractionShapleySampling

SHARE, PAIRS = 0.8, [(2, 17), (5, 29), (11, 12)]


def planted_pairs(cls: type, seed: int) -> dict[str, float]:
    def any_pair(x: torch.Tensor) -> torch.Tensor:
        return torch.stack([x[:, i] * x[:, j] for i, j in PAIRS]).amax(0)

    explain = partial(cls(any_pair).explain, torch.ones(1, 30), n_samples=2, seed=seed)
    found = explain(evidence=True)
    further = found.n_evaluations - explain().n_evaluations
    return {"all three": found.evidence[0].sufficient == PAIRS, "further evaluations": further}


def sizes(sentence: Sentence) -> dict[str, float]:
    game = {"baselines": sentence.baseline, "target": sentence.target}
    method = AggregatedPositiveInteractions(sentence.logits)
    explain = partial(method.explain, sentence.ids, **game, feature_mask=sentence.mask, seed=0)
    exact = explain(estimator="exact", evidence=SHARE)
    plain, searched = (
        explain(estimator="difference", n_samples=2, evidence=share) for share in (False, SHARE)
    )
    gain = (exact.output - exact.baseline_output).item()
    order = (exact.shapley[0] * gain).argsort(descending=True)

    def is_enough(size: int) -> bool:
        ids = sentence.ids.where(torch.isin(sentence.mask, order[:size]), sentence.baseline)
        return (sentence.logits(ids)[0, sentence.target] - exact.baseline_output) / gain >= SHARE

    return {
        "smallest that exists": len(exact.evidence[0].sufficient[0]),
        "smallest found": len(searched.evidence[0].sufficient[0]),
        "top Shapley words": next(filter(is_enough, range(1, len(order) + 1))),
        "further evaluations": searched.n_evaluations - plain.n_evaluations,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with sst2_dev.tsv and imdb_sample.tsv")
    parser.add_argument("--words", type=int, nargs="+", default=[7, 8, 9])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for cls in (AggregatedPositiveInteractions, InteractionShapleySampling):
        runs = pd.DataFrame([planted_pairs(cls, seed) for seed in range(20)]).astype(float)
        show(f"Three planted pairs of 30 features: {cls.__name__}", runs.agg(["mean", "max"]))
    bench = Bench(args.data)
    texts = [text for n in args.words for text in bench.sentences_of(n)[:6]]
    table = pd.DataFrame(
        [remember("evidence", text, partial(sizes, Sentence(bench, text))) for text in texts]
    )
    show(f"Words that are enough, in {len(table)} sentences", table.agg(["mean", "max"]))
    for rival in ("smallest that exists", "top Shapley words"):
        signs = (table["smallest found"] - table[rival]).clip(-1, 1).value_counts().to_dict()
        print(f"The set found is smaller (-1), equal (0) or larger (1) than the {rival}: {signs}")
