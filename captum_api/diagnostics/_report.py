"""From correlations to a verdict in plain words."""

import textwrap
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from .._base import likeness
from ._gradient import Agreement

Status = Literal["pass", "weak", "fail", "untested"]

# A test's status by the likeness of two maps, where they should be alike and where not.
IF_SAME: dict[str, Status] = {"alike": "pass", "between": "weak", "unlike": "fail"}
IF_DIFFERENT: dict[str, Status] = {"alike": "fail", "between": "weak", "unlike": "pass"}
LARGEST_SCALE = 2.0

MEANINGS: dict[str, dict[str, str]] = {
    "seed": {"weak": "is somewhat noisy", "fail": "is mostly sampling noise"},
    "class": {"weak": "depends little on the class", "fail": "hardly depends on the class"},
    "weights": {"weak": "depends little on the weights", "fail": "hardly depends on the weights"},
    "gradient": {
        "weak": "is a rough estimate of the true values",
        "fail": "does not follow the true values",
    },
}
ADVICE = {
    "seed": "Raise n_samples, or use fewer features.",
    "class": "It may show where the object is, but not why this class was chosen.",
    "weights": "It says more about the input than about what the model has learnt.",
    "gradient": "The default estimator, with no stride, has no such bias.",
}


@dataclass(frozen=True)
class Finding:
    """One test: its `status` ("pass", "weak", "fail" or "untested") and what was measured."""

    status: Status
    detail: str


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of `check`. Printing it shows the findings and the verdict.

    Each tensor has one rank correlation with the method's own map for each example.

    Attributes:
        repeat: With the map from another seed; 1 for a method that draws nothing.
        other_class: With the map of another class, if the model has one.
        randomized: With the maps of randomised copies, by the share of the layers that is random.
        gradient: For the `gradient` estimator, its agreement with forward differences.
    """

    repeat: Tensor
    other_class: Tensor | None
    randomized: dict[float, Tensor]
    gradient: Agreement | None

    @property
    def findings(self) -> dict[str, Finding]:
        """The tests "seed", "class", "weights" and, where it applies, "gradient"."""
        repeat = float(self.repeat.mean())
        findings = {
            "seed": Finding(
                IF_SAME[likeness(repeat)], f"{repeat:.2f} with the map from another seed"
            ),
            "class": Finding("untested", "the model has no other class"),
            "weights": Finding("untested", "pass a module with weights, not a function"),
        }
        if self.other_class is not None:
            other = float(self.other_class.mean())
            detail = f"{other:.2f} with the map of another class"
            findings["class"] = Finding(_unlikeness(other, repeat), detail)
        if self.randomized:
            means = {share: float(value.mean()) for share, value in self.randomized.items()}
            values = ", ".join(f"{mean:.2f}" for mean in means.values())
            shares = ", ".join(f"{share:.0%}" for share in means)
            detail = f"{values} with the top {shares} of the layers random"
            findings["weights"] = Finding(_unlikeness(max(means.values()), repeat), detail)
        if self.gradient is not None:
            findings["gradient"] = _gradient_finding(self.gradient)
        return findings

    @property
    def passed(self) -> bool:
        """Whether no test failed, and the class or the weights could be tested."""
        statuses = {test: finding.status for test, finding in self.findings.items()}
        tested = {statuses["class"], statuses["weights"]} != {"untested"}
        return tested and "fail" not in statuses.values()

    @property
    def verdict(self) -> str:
        """What the findings mean for a reader of the map."""
        findings = self.findings
        sentences = [
            f"The map {MEANINGS[test][status]}. {ADVICE[test]}"
            for status in ("fail", "weak")
            for test, finding in findings.items()
            if finding.status == status
        ]
        passes = [test for test in ("class", "weights") if findings[test].status == "pass"]
        if passes:
            sentences.insert(0, f"The map depends on the {' and the '.join(passes)}.")
        if self.passed:
            doubts = any(finding.status == "weak" for finding in findings.values())
            return " ".join(["Use with care." if doubts else "No fault found.", *sentences])
        if any(finding.status == "fail" for finding in findings.values()):
            return " ".join(["Do not rely on this map alone.", *sentences])
        return " ".join(["Neither the class nor the weights could be tested.", *sentences])

    def __repr__(self) -> str:
        rows = [f"  {test:<9}{f.status:<9}{f.detail}" for test, f in self.findings.items()]
        return "\n".join(["Rank correlations:", *rows, textwrap.fill(self.verdict, 88)])


def _unlikeness(correlation: float, repeat: float) -> Status:
    """Noise alone makes maps unlike, so the correlation counts as a share of the repeat's."""
    if likeness(repeat) == "unlike":
        return "untested"
    return IF_DIFFERENT[likeness(correlation / repeat)]


def _gradient_finding(agreement: Agreement) -> Finding:
    correlation, scale = float(agreement.correlation.mean()), float(agreement.scale.median())
    status = IF_SAME[likeness(correlation)]
    if status == "pass" and not 1 / LARGEST_SCALE <= scale <= LARGEST_SCALE:
        status = "weak"
    return Finding(
        status,
        f"{correlation:.2f} with forward differences on {len(agreement.feature_ids)} features, "
        f"at {scale:.1f} times their size",
    )
