"""What ``captum-api image`` says of one photograph."""

from argparse import Namespace
from pathlib import Path

from ...explanation import Explanation
from .._output import certainty, finding_lines, run_line, side_of
from .._terminal import printable
from ._maps import TITLES, Maps

N_SHOWN = 3


def headline(explanation: Explanation) -> str:
    return f"{explanation.target_name} (class {explanation.target}, {certainty(explanation)})"


def figure_lines(maps: Maps, args: Namespace, is_difference: bool) -> list[str]:
    main, quantity = maps.main, "Logit" if maps.are_logits(args) else "Output"
    return [
        f"{quantity}{' difference' * is_difference} {float(main.output):.2f}, from "
        f"{float(main.baseline_output):.2f} at the baseline. {len(main.feature_ids)} features, "
        f"{run_line(main)}",
        *(f"Top by {TITLES[name]}: {_top(panel)}" for name, panel in maps.panels.items()),
        *finding_lines(main),
    ]


def describe_maps(source: str, maps: Maps, out: Path, args: Namespace) -> str:
    main = maps.main
    lines = [
        f"{source}: {headline(main)}",
        *figure_lines(maps, args, is_difference=bool(args.against)),
        f"Wrote {out / 'explanation.png'}, with .json and .safetensors beside it.",
        *[f"The groups of backups are drawn in {out / 'backups.png'}."] * bool(args.backups),
    ]
    for name, note in maps.notes.items():
        has_own_walks = name == "shapley" and (main.shapley_error is not None or main.rule == name)
        flag = "--shapley-samples" if has_own_walks else "--n-samples"
        lines += [f"{TITLES[name]}: {note}; raise {flag}."] * bool(note)
    if "api" in maps.names and not args.check:
        lines.append("An API map can mark the object whatever the class; --check tests for that.")
    return "\n".join(map(printable, lines))


def _top(explanation: Explanation) -> str:
    names, (values,) = explanation.feature_names or [], explanation.values
    top = (side_of(explanation) * values).argsort(descending=True, stable=True)[:N_SHOWN].tolist()
    return "; ".join(f"{names[i]} ({values[i]:+.2f})" for i in top)
