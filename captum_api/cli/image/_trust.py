"""How far a job's maps can be trusted: what was tested on them, and what was not."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...explanation import Explanation
from ...visualization import html_text, noise_note
from .._folder import read_record

QUESTIONS = {
    "noise": "Is its sampling noise small?",
    "seed": "Is it the same under another seed?",
    "class": "Does it change with the class?",
    "weights": "Does it change with the model's weights?",
    "gradient": "Do its slopes agree with forward passes?",
    "controls": "Does it beat a random and a centred map?",
}
ANSWERS = {"fail": "no", "weak": "only partly", "pass": "yes", "untested": "could not be tested"}
_UNCHECKED = {
    "class": "whether the maps change with the class and with the model's weights. A map that does "
    "not may mark the object, and still not say why the model chose this class. "
    "<code>--check</code> tests that",
    "controls": "whether the patches that a map ranks first move the output more than random or "
    "central ones do. <code>--compare</code> tests that",
}
_ADVICE = "To check, add the flag, and run a few photographs into a new <code>--out</code>."


class Test(NamedTuple):
    """`status` is a key of `ANSWERS`."""

    status: str
    detail: str


def tests_of(folder: Path, title: str, panel: Explanation) -> dict[str, Test]:
    """What is on record for one map, which the studies know by `title`."""
    noise = noise_note(panel)
    status = {"": "pass", "noisy": "weak", "noise unknown": "untested"}.get(noise, "fail")
    basis = "too few samples" if status == "untested" else "judged by its own standard errors"
    tests = {"noise": Test(status, basis)}
    checked = (read_record(folder / "checks.json") or {}).get("maps", {}).get(title, {})
    for name, found in checked.get("findings", {}).items():
        lead = "rank correlation " * found["detail"].lstrip("-")[0].isdigit()
        tests[name] = Test(found["status"], lead + found["detail"])
    if title in (methods := (read_record(folder / "comparison.json") or {}).get("methods", {})):
        own, *others = (
            methods[name]["insertion_area"] - methods[name]["deletion_area"]
            for name in (title, "Random", "Centre")
        )
        detail = f"insertion minus deletion area {own:.2f}, against {max(others):.2f} at best"
        tests["controls"] = Test("pass" if own > max(others) else "fail", detail)
    return tests


def trust_html(maps: Sequence[tuple[str, dict[str, Test], str]]) -> str:
    """`maps` holds every map of the job: its title, its tests, and its known bias."""
    methods = []
    for title in dict.fromkeys(title for title, _, _ in maps):
        own = [tests for other, tests, _ in maps if other == title]
        lines = [
            f"{question} {_tally(found)}"
            for name, question in QUESTIONS.items()
            if (found := [tests[name].status for tests in own if name in tests])
        ]
        notes = dict.fromkeys(note for other, _, note in maps if other == title and note)
        items = "".join(f"<li>{html_text(line)}</li>" for line in (*lines, *notes))
        methods.append(f"<div><b>{title}</b><ul>{items}</ul></div>")
    gaps = [text for name, text in _UNCHECKED.items() if any(name not in t for _, t, _ in maps)]
    unchecked = "".join(f"<p><b>Not checked:</b> {gap}.</p>" for gap in gaps)
    warning = f'<div class="warning">{unchecked}<p>{_ADVICE}</p></div>' * bool(gaps)
    return (
        "<section><h2>How far to trust these maps</h2>"
        f'<div class="methods">{"".join(methods)}</div>{warning}</section>'
    )


def _tally(statuses: list[str]) -> str:
    counts = {text: statuses.count(status) for status, text in ANSWERS.items()}
    parts = (f"{text} for {n:,} of {len(statuses):,}" for text, n in counts.items() if n)
    return "; ".join(parts).capitalize() + "."
