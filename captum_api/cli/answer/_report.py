"""What ``captum-api answer`` prints and writes."""

from dataclasses import replace

from ...explanation import Explanation
from ...visualization import (
    NOT_TRUTH,
    VERDICTS,
    answer_html,
    finding,
    relied_on,
    sets_note,
    source_names,
    source_sections,
)
from .._folder import RECORD, Folder
from .._output import RUN_FIELDS, feature_table, finding_lines, json_findings, json_rows, run_line
from .._terminal import printable

FILES = ("explanation.safetensors", "explanation.html", RECORD)
_WIDTH = 100
_UNLISTED = ("little effect", "not relied on", "does not help")


def write_result(explanation: Explanation, folder: Folder, warnings: list[str]) -> None:
    e = explanation
    frame = feature_table(e).drop(columns="feature").rename(columns={"feature_id": "source"})
    hidden = set(e.screened_out or [])
    spans = [
        {
            "support": e.support[output],
            "gain": float(e.gain[0, output]),
            "text": _span_text(e, output),
            "finding": finding(e, output),
            "relies_on": relied_on(e, output),
            "start": start,
            "end": end,
            "output": float(e.output[0, output]),
            "baseline_output": float(e.baseline_output[0, output]),
            "copies": e.copies and e.copies[output],
            **json_findings(e, (0, output)),
            "features": json_rows(frame[frame.output_index == output].drop(columns="output_index")),
        }
        for output, (start, end) in enumerate(e.answer_spans or [])
    ]
    sources = [
        {"name": name, "text": text, "screened_out": i in hidden}
        for i, (name, text) in enumerate(zip(source_names(e), e.texts, strict=True))
    ]
    record = {"support": e.support, "gain": e.gain[0].tolist(), "min_gain": e.min_gain}
    record["model"] = e.model_name
    kept = ("question", "answer", "decoding", "scale", *RUN_FIELDS)
    record |= {name: getattr(e, name) for name in kept}
    record |= {"warnings": warnings, "sources": sources, "spans": spans}
    page = answer_html(e, warnings=warnings)
    folder.write(RECORD, record, {"explanation.safetensors": e, "explanation.html": page})


def print_summary(explanation: Explanation) -> None:
    e, names = explanation, source_names(explanation)
    for output, verdict in enumerate(e.support):
        print(printable(f"{verdict}: {_span_text(e, output)} (gain {e.gain[0, output]:.2f})"))
        print(f"  {printable(finding(e, output))}")
        for kind, members, _ in source_sections(e, output):
            if kind not in _UNLISTED:
                print(f"  {kind}:")
                for i in members:
                    line = printable(f"{e.values[0, output, i]:+.3g} {names[i]}: {e.texts[i]}")
                    print(f"    {_shortened(line, _WIDTH - 4)}")
        if (e.evidence or e.backups) and (note := sets_note(e, output)):
            print(f"  {note}")
        for line in finding_lines(replace(e, feature_names=names), (0, output)):
            print(f"  {printable(line)}")
    print(f"Support needs a gain of {e.min_gain:g}. {NOT_TRUTH}")
    hidden = f", {len(e.screened_out)} screened out" if e.screened_out else ""
    print(printable(f"{e.model_name}; {len(names)} source(s){hidden}; {run_line(e)}"))
    if e.decoding:
        print(printable(f"The model's own answer. Decoding: {e.decoding}."))


def report_line(explanation: Explanation) -> str:
    """A job's line for one question."""
    e = explanation
    used = dict.fromkeys(name for output in range(len(e.support)) for name in relied_on(e, output))
    verdict, answer = min(e.support, key=list(VERDICTS).index), _shortened(printable(e.answer), 60)
    return f"{verdict}: {answer}; relies on {', '.join(used) or 'no source in particular'}"


def _span_text(explanation: Explanation, output: int) -> str:
    return explanation.answer[slice(*explanation.answer_spans[output])]


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
