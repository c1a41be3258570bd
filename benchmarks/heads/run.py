"""`explain_heads` against patching one head at a time, on GPT-2 and on SmolLM2.

    python -m benchmarks.heads.run circuit backups others margins evidence

Each result is saved as it comes, and a second run goes on from them.
"""

import argparse
from functools import cache, partial

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.heads import peers, tasks
from benchmarks.shared.saved_results import remember, show, timed
from captum_api.heads import explain_heads

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
NAMES = [f"{layer}.{head}" for layer in range(12) for head in range(12)]
SHARE = 0.02


@cache
def load(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), tokenizer


def explained(name, task, **options):
    aim = {"target": task.target, "against": task.against, "show_progress": False}
    e, seconds = timed(explain_heads, load(name)[0], task.inputs, task.baselines, **aim, **options)
    fields = ("values", "margin", "leave_one_out", "output", "baseline_output", "unexplained")
    return {
        field: getattr(e, field)[0].tolist() for field in fields if getattr(e, field) is not None
    } | {
        "seconds": seconds,
        "names": e.feature_names,
        "screened_out": e.screened_out,
        "evaluations": e.n_evaluations,
        "enough": e.evidence[0].sufficient if e.evidence else [],
        "backups": [vars(backup) for backup in e.backups[0]] if e.backups else [],
    }


def rated(found):
    sizes = pd.Series(found["values"], NAMES).abs()
    return {
        "area": roc_auc_score(sizes.index.isin(tasks.PUBLISHED), sizes),
        "in the top 26": sizes.nlargest(26).index.isin(tasks.PUBLISHED).sum(),
        "seconds": found["seconds"],
    }


def with_single_patching(found):
    """The larger of a head's two numbers, which one call gives."""
    larger = torch.tensor([found["values"], found["leave_one_out"]]).abs().amax(0)
    return found | {"values": larger.tolist()}


def indirect_objects(arguments, name=GPT2, count=None):
    count = count or arguments.prompts
    return tasks.indirect_objects(load(name)[1], arguments.templates, count, seed=2)


def circuit(arguments, saved):
    task = indirect_objects(arguments)

    def of_peer(peer):
        values, seconds = timed(lambda: peer(peers.Patching(load(GPT2)[0], task)))
        return {"values": values.tolist(), "seconds": seconds}

    runs = {name: partial(of_peer, peer) for name, peer in peers.PEERS.items()}
    ours = {"explain_heads": partial(explained, GPT2, task, seed=0)}
    # Ours runs between the two that it is timed against.
    runs = dict(list(runs.items())[:1]) | ours | runs
    found = {name: saved(name, run) for name, run in runs.items()}
    found["with its leave_one_out"] = with_single_patching(found["explain_heads"])
    out, into = found["patching each head out"], found["patching each head in"]
    both = torch.tensor([out["values"], into["values"]]).abs().amax(0).tolist()
    found["the larger of both"] = {"values": both, "seconds": out["seconds"] + into["seconds"]}
    show("The 26 published heads", pd.DataFrame({k: rated(v) for k, v in found.items()}).T)
    gap = torch.tensor(found["explain_heads"]["leave_one_out"]) - torch.tensor(out["values"])
    print(f"leave_one_out differs from patching out by at most {gap.abs().max():.1e}")


def backups(arguments, saved):
    task = indirect_objects(arguments)
    found = saved("backups", partial(explained, GPT2, task, backups=SHARE, seed=1))

    def confirm():
        patching = peers.Patching(load(GPT2)[0], task)
        return [
            peers.is_backup(patching, b["feature"], b["cover"], SHARE) for b in found["backups"]
        ]

    change = found["output"] - found["baseline_output"]
    roles = {head: role for role, heads in tasks.CIRCUIT.items() for head in heads}
    rows = {
        NAMES[one["feature"]]: {
            "published as": roles.get(NAMES[one["feature"]], ""),
            "cover": " ".join(NAMES[j] for j in one["cover"]),
            "alone": found["leave_one_out"][one["feature"]] / change,
            "loss": one["loss"] / change,
            "cost": one["cost"] / change,
            "confirmed": holds,
        }
        for one, holds in zip(found["backups"], saved("confirmed", confirm), strict=True)
    }
    show(f"Backups, in {found['evaluations']} evaluations", pd.DataFrame(rows).T)
    both = {"values": found, "with its leave_one_out": with_single_patching(found)}
    show("The same run's ranking", pd.DataFrame({k: rated(v) for k, v in both.items()}).T)


def evidence(arguments, saved):
    task = indirect_objects(arguments, count=2)
    found = saved("evidence", partial(explained, GPT2, task, evidence=True, seed=0))
    print(f"\nEnough, in {found['evaluations']} evaluations")
    for heads in found["enough"]:
        print(*(NAMES[i] + "*" * (NAMES[i] in tasks.PUBLISHED) for i in heads))


def others(arguments, saved):
    count = arguments.prompts // 4
    for name, kind in [(GPT2, "induction"), (SMOL, "induction"), (SMOL, "indirect objects")]:
        task = indirect_objects(arguments, name, count)
        task = tasks.repeated_tokens(load(name)[1], count, seed=0) if kind == "induction" else task
        found = saved(f"{name}, {kind}", partial(explained, name, task, seed=0))
        table = pd.DataFrame(found, found["names"], ["values", "margin", "leave_one_out"])
        table["rank"] = table["values"].abs().rank(ascending=False)
        named = table.index.isin(tasks.INDUCTION) & (name == GPT2)
        totals = {
            key: found[key] for key in ("output", "baseline_output", "unexplained", "seconds")
        }
        show(f"{name}, {kind}: {totals}", table[(table["rank"] <= 8) | named].sort_values("rank"))


def margins(arguments, saved):
    """On one prompt, against 16 walks of all the heads, whose own error counts against it."""
    task = indirect_objects(arguments, count=1)
    whole = saved("all heads", partial(explained, GPT2, task, screen=None, n_samples=16, seed=9))
    rows = []
    for seed in range(3):
        found = saved(f"one prompt, seed {seed}", partial(explained, GPT2, task, seed=seed))
        for i, (value, margin) in enumerate(zip(found["values"], found["margin"], strict=True)):
            error = abs(value - whole["values"][i])
            rows.append({"screened out": i in found["screened_out"], "held": error <= margin})
    show("Intervals that hold", pd.DataFrame(rows).groupby("screened out").agg(["mean", "size"]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (circuit, backups, others, margins, evidence)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--templates", choices=tasks.TEMPLATES, default="held out")
    parser.add_argument("--prompts", type=int, default=8)
    arguments = parser.parse_args()
    file = f"heads-{arguments.templates.replace(' ', '-')}-{arguments.prompts}"
    for part in arguments.parts:
        parts[part](arguments, partial(remember, file))
