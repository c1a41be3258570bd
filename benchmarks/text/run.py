"""Faithfulness, accuracy, time and memory of `explain_text`, on DistilBERT tuned for SST-2.

    python -m benchmarks.text.run DATA_FOLDER [SECTION ...]

The folder holds sst2_dev.tsv and imdb_sample.tsv, each with a `sentence` column. Times are the
CPU time of one thread. Results are saved as they come, and a second run goes on from them.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import transformers
from captum.attr import LayerIntegratedGradients, ShapleyValueSampling
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.shared.saved_results import RESULTS, remember, remember_tensors, timed
from captum_api import InteractionShapleySampling, metrics
from captum_api.cli.text import DEFAULT_MODEL
from captum_api.text import explain_text
from captum_api.text._units import encode

FIGURE_3 = {
    "can hardly be taken seriously on any level": "it doesn't matter what one's political views "
    "are because this film can hardly be taken seriously on any level.",
    "i really liked this movie": "i really liked this movie. i've read a few of the other "
    "comments, and although i pity those who did not understand it, i do agree with some of the "
    "criticisms.",
}


class Bench:
    def __init__(self, data: Path):
        self.model = AutoModelForSequenceClassification.from_pretrained(DEFAULT_MODEL)
        self.tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
        self.explain = partial(explain_text, self.model, self.tokenizer, direction="up", seed=0)
        self.sentences = self._by_length(data / "sst2_dev.tsv")
        self.reviews = self._by_length(data / "imdb_sample.tsv")

    def _by_length(self, path: Path) -> list[str]:
        texts = pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE)["sentence"].str.strip()
        return sorted(texts, key=self.n_words)

    def encode(self, text: str):
        return encode(self.tokenizer, [text], "word", 512, truncate=True)

    def n_words(self, text: str) -> int:
        return len(self.encode(text).spans)

    def sentences_of(self, n_words: int) -> list[str]:
        return [text for text in self.sentences if self.n_words(text) == n_words]


class Sentence:
    """One text's game on ids, which remembers each row so that one table serves many measures."""

    def __init__(self, bench: Bench, text: str):
        self.bench, self.text, self.known = bench, text, {}
        encoded = bench.encode(text)
        self.ids, self.mask = encoded.model_inputs["input_ids"], encoded.feature_mask
        self.baseline = self.ids.masked_fill(self.mask >= 0, bench.tokenizer.mask_token_id)
        self.target = int(self.logits(self.ids).argmax())

    def model_logits(self, ids):
        return self.bench.model(ids).logits

    @torch.no_grad()
    def logits(self, ids):
        rows = [tuple(row) for row in ids.tolist()]
        if new := list(set(rows) - self.known.keys()):
            self.known.update(zip(new, self.model_logits(torch.tensor(new)), strict=True))
        return torch.stack([self.known[row] for row in rows])

    def explain(self, **options):
        def remember(module, args, kwargs, output):
            if "input_ids" in kwargs:
                rows = map(tuple, kwargs["input_ids"].tolist())
                self.known.update(zip(rows, output.logits, strict=True))

        with self.bench.model.register_forward_hook(remember, with_kwargs=True):
            return self.bench.explain(self.text, **options)

    def by_token(self, values):
        return values[0, self.mask]

    def curve(self, kind, by_token, output=lambda logits: logits.softmax(1)):
        game = {"baselines": self.baseline, "target": self.target, "feature_mask": self.mask}
        return kind(lambda ids: output(self.logits(ids)), self.ids, by_token, **game, reduce="mean")

    def scores(self, values) -> dict:
        by_token = self.by_token(values)
        logits = self.curve(metrics.insertion, by_token, output=lambda logits: logits)
        return {
            "insertion area": float(self.curve(metrics.insertion, by_token).auc),
            "deletion area": float(self.curve(metrics.deletion, by_token).auc),
            "logit, top 30% kept": float(logits.at(0.3)),
            "logit, top 70% kept": float(logits.at(0.7)),
        }

    def integrated_gradients(self, n_steps: int):
        layer = LayerIntegratedGradients(self.model_logits, self.bench.model.get_input_embeddings())
        by_token = layer.attribute(
            self.ids, self.baseline, self.target, n_steps=n_steps, internal_batch_size=10
        ).sum(-1)
        words = self.mask >= 0
        totals = torch.zeros(int(self.mask.max()) + 1)
        return totals.index_add(0, self.mask[words], by_token[words].float())[None]


def rank_correlation(first, second) -> float:
    return pd.Series(first[0].numpy()).rank().corr(pd.Series(second[0].numpy()).rank())


def collect(section: str, items, measure) -> pd.DataFrame:
    """The rows of `measure(item)` for every item, from the saved ones where there are any."""
    rows = []
    for index, item in enumerate(items):
        torch.manual_seed(index)
        found = remember("text", f"{section} {index}", partial(measure, item))
        rows += [{"item": index, **row} for row in found]
    return pd.DataFrame(rows)


def coarse(n_words: int) -> dict:
    """8 gradient walks of 8 steps."""
    return {"estimator": "gradient", "n_samples": 8, "stride": -(-n_words // 8)}


def faithfulness(
    bench: Bench, section: str, texts: list[str], n_steps: int, options: Callable[[int], dict]
) -> pd.DataFrame:
    def measure(text):
        sentence = Sentence(bench, text)
        explanation, seconds = timed(sentence.explain, **options(bench.n_words(text)))
        maps = {
            "API": explanation.values,
            "Shapley": explanation.shapley,
            "LayerIntegratedGradients": sentence.integrated_gradients(n_steps),
            "random": torch.rand_like(explanation.values),
        }
        size = {"words": bench.n_words(text), "tokens": sentence.ids.shape[1], "seconds": seconds}
        return [{"map": name, **sentence.scores(v), **size} for name, v in maps.items()]

    rows = collect(section, texts, measure)
    print(rows[["words", "tokens", "seconds"]].agg(["min", "median", "max"]).round(1))
    scores = rows.set_index(["map", "item"]).drop(columns=["words", "tokens", "seconds"])
    gaps = scores.sub(scores.loc["API"], level="item").rename("{} minus API".format, level="map")
    return pd.concat([scores, gaps]).groupby("map", sort=False).agg(["mean", "sem"])


def sentences(bench: Bench) -> pd.DataFrame:
    """The 50 shortest sentences, with exact values."""
    return faithfulness(
        bench, "sentences", bench.sentences[:50], 50, lambda _: {"estimator": "exact"}
    )


def reviews(bench: Bench) -> pd.DataFrame:
    """The 10 shortest reviews, with coarse gradient walks, and Shapley walks."""
    return faithfulness(bench, "reviews", bench.reviews[:10], 20, coarse)


def agreement(bench: Bench) -> pd.DataFrame:
    """`gradient` (16 walks) against `exact`, on the first 8 sentences of 7 words."""
    zero = torch.zeros(bench.model.config.hidden_size)
    baselines = {"[MASK]": "[MASK]", "[PAD]": "[PAD]", "[UNK]": "[UNK]", "zero embedding": zero}

    def compare(text, baseline):
        exact = bench.explain(text, baselines=baseline, estimator="exact").values
        rough = bench.explain(text, baselines=baseline, estimator="gradient", n_samples=16).values
        return {
            "rank correlation": rank_correlation(exact, rough),
            "same top word": float(exact.argmax() == rough.argmax()),
            "scale": float(rough.abs().sum() / exact.abs().sum()),
        }

    def measure(text):
        return [{"baseline": name, **compare(text, token)} for name, token in baselines.items()]

    rows = collect("agreement", bench.sentences_of(7)[:8], measure).drop(columns="item")
    return rows.groupby("baseline", sort=False).agg(["mean", "min", "max"])


def figure(bench: Bench) -> pd.DataFrame:
    """The top 20% of words in the two sentences of the paper's Figure 3."""

    def measure(item):
        phrase, text = item
        walks = bench.explain(text, estimator="gradient", n_samples=16)
        n = bench.n_words(text)
        other = bench.explain(text, **({"estimator": "difference"} if n <= 24 else coarse(n)))
        maps = {
            "Approx. SV": walks.solo + walks.positive + walks.negative,
            "API, gradient": walks.values,
            "Shapley, same walks": walks.shapley,
            f"API, {other.estimator}, usual walks": other.values,
        }
        start = text.index(phrase)
        inside = (walks.spans[:, 1] >= start) & (walks.spans[:, 2] <= start + len(phrase))
        rows = []
        for name, values in maps.items():
            top = values[0].topk(round(0.2 * len(inside))).indices
            words = " ".join(walks.feature_names[i] for i in top)
            share = float(values[0, inside].clamp(min=0).sum() / values.clamp(min=0).sum())
            found = {"in phrase": f"{inside[top].sum()} of {len(top)}", "phrase's share": share}
            rows.append({"class": walks.target_name, "map": name, "top": words, **found})
        return rows

    return collect("figure", FIGURE_3.items(), measure)


def speed(bench: Bench) -> pd.DataFrame:
    """Time to reach the error of Captum's default call, on the first 3 sentences of 11 words.

    Errors come from 100 seeds on the table of all coalitions, and times from the model itself.
    """

    def measure(text):
        sentence = Sentence(bench, text)
        exact, sentence.known = remember_tensors(
            RESULTS / f"text-table-{bench.sentences.index(text)}.pt",
            lambda: (sentence.explain(rule="shapley", estimator="exact").values, sentence.known),
        )
        words = sentence.mask >= 0

        def attribute(method, logits, **options):
            # Captum has no fixed elements, so both methods get the words alone as their input.
            def forward(ids):
                return logits(sentence.ids.expand(len(ids), -1).masked_scatter(words, ids))

            inputs, baselines, mask = (
                t[words][None] for t in (sentence.ids, sentence.baseline, sentence.mask)
            )
            return method(forward).attribute(
                inputs, baselines, target=sentence.target, feature_mask=mask, **options
            )

        def error(method, **options):
            runs = torch.cat([attribute(method, sentence.logits, **options) for _ in range(100)])
            return float((runs - sentence.by_token(exact)[words]).square().mean().sqrt())

        def seconds(method, **options):
            run = partial(attribute, method, sentence.model_logits, **options)
            return min(timed(run)[1] for _ in range(2))

        goal, theirs = error(ShapleyValueSampling), seconds(ShapleyValueSampling)
        rows = [{"method": "Captum", "walks": 25, "error": goal, "s": theirs, "ratio": 1}]
        for walks in range(4, 51, 2):
            if (reached := error(InteractionShapleySampling, n_samples=walks)) <= goal:
                break
        ours = seconds(InteractionShapleySampling, n_samples=walks)
        found = {"walks": walks, "error": reached, "s": ours, "ratio": theirs / ours}
        rows.append({"method": "ours", **found})
        return rows

    return collect("speed", bench.sentences_of(11)[:3], measure)


def command(bench: Bench) -> pd.DataFrame:
    """The whole command, start included: 20 words with the defaults, and 512 tokens cut short.

    The long text is split into 12 sentences and gets one gradient walk. That makes few
    evaluations, each of all 512 tokens, and fills both the forward and the backward batches.
    """
    words = "".join(c for c in " ".join(bench.reviews[-4:]) if c.isalnum() or c == " ").split()
    long = " ".join(" ".join(words[start : start + 40]) + "." for start in range(0, 560, 40))
    twenty = next(t for t in bench.sentences if sum(w.isalpha() for w in t.split()) == 20)
    cut = ["--truncate", "--unit", "sentence", "--estimator", "gradient", "--n-samples", "1"]

    def measure(arguments):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with tempfile.TemporaryDirectory() as out:
            call = [sys.executable, "-m", "captum_api.cli", "text", *arguments, "--out", out]
            subprocess.run(call, check=True, capture_output=True)
            result = json.loads(Path(out, "explanation.json").read_text())
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        row = {
            "tokens": bench.encode(arguments[0]).n_tokens,
            "features": len(result["features"]),
            "evaluations": result["n_evaluations"],
            "CPU s": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
            "peak GB so far": after.ru_maxrss * 1024 / 1e9,
        }
        return [row]

    return collect("command", [[twenty], [long, *cut]], measure)


def main() -> None:
    every = (sentences, reviews, agreement, figure, speed, command)
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default: all")
    args = parser.parse_args()
    if unknown := set(args.sections) - sections.keys():
        parser.error(f"unknown sections: {', '.join(unknown)}")
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    bench = Bench(args.data)
    for name in args.sections or sections:
        print(f"\n## {name}: {sections[name].__doc__.splitlines()[0]}", flush=True)
        table, seconds = timed(partial(sections[name], bench))
        print(f"{table.round(3).to_string()}\n({seconds:.0f} s of CPU in this run)", flush=True)


if __name__ == "__main__":
    main()
