"""An explanation as lines of text."""

from collections.abc import Callable
from itertools import islice, product

from ._backups import backup_sentences
from ._values import Values, entry_at
from .subjects import Subject

_PRINTED_GAMES, _PRINTED_FEATURES = 3, 8
_SIDES = {1: "what holds it up", -1: "what pushes it down"}


def printed(found: Values, subject: Subject, labels: Callable[[int], list[str]]) -> str:
    """`labels` gives the features' labels in an example."""
    run, target = found.run, found.target if found.target_name is None else found.target_name
    lines = [
        f"Explanation(rule={found.rule!r}, target={target!r}, estimator={run.estimator!r}, "
        f"n_samples={run.n_samples}, n_evaluations={run.n_evaluations})",
        *subject.first_lines(found),
        *filter(None, [run.note]),
    ]
    for game in islice(product(*map(range, found.output.shape)), _PRINTED_GAMES):
        heading, *rest = _game_lines(found, subject, game, labels(game[0]))
        lines += [heading, *(f"  {line}" for line in rest)]
    if (left := found.output.numel() - _PRINTED_GAMES) > 0:
        lines.append(f"and {left} more; see to_frame()")
    return "\n".join(lines)


def _game_lines(
    found: Values, subject: Subject, game: tuple[int, ...], labels: list[str]
) -> list[str]:
    values, margins = found.values[game], subject.margin(found)[game]
    alone = [] if found.leave_one_out is None else found.leave_one_out[game].tolist()
    top = values.abs().argsort(descending=True, stable=True)[:_PRINTED_FEATURES].tolist()
    heading = (
        f"example {', output '.join(map(str, game))}: {found.output[game]:.4g}, from "
        f"{found.baseline_output[game]:.4g} at the baseline; "
    )
    if found.rule == "api" and found.direction is not None:
        heading += f"{_SIDES[int(found.direction[game])]}: "
    heading += f"top {len(top)} of {len(values)} features"
    lines = [heading + ", with 95% intervals" * bool((margins > 0).any())]
    width = max(len(labels[i]) for i in top)
    for i in top:
        value = f"{values[i]:+.4g}" + (f" ± {margins[i]:.2g}" if margins[i] > 0 else "")
        remarks = [subject.remark(game, i), f"leave-one-out {alone[i]:+.3g}" if alone else ""]
        lines.append("; ".join([f"{labels[i]:<{width}}  {value}", *filter(None, remarks)]))
    if found.evidence is not None:
        lines += entry_at(found.evidence, game).lines(labels)
    if found.backups is not None:
        lines += backup_sentences(entry_at(found.backups, game), alone, labels)
    return lines
