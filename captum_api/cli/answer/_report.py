"""What ``captum-api answer`` prints and writes."""

from dataclasses import replace

from ...explanation import Explanation
from ...visualization import answer_html, source_names, source_sections
from .._folder import RECORD, Folder
from .._output import RUN_FIELDS, feature_table, finding_lines, json_findings, json_rows, run_line
from .._terminal import printable

FILES = ("explanation.safetensors", "explanation.html", RECORD)
_WIDTH = 100


def write_result(explanation: Explanation, folder: Folder, warnings: list[str]) -> None:
    e = explanation
    frame = feature_table(e).drop(columns="feature").rename(columns={"feature_id": "source"})
    hidden = set(e.screened_out or [])
    spans = [
        {
            "text": _span_text(e, output),
            "start": start,
            "end": end,
            "output": float(e.output[0, output]),
            "baseline_output": float(e.baseline_output[0, output]),
            "copies": e.copies[output],
            **json_findings(e, (0, output)),
            "features": json_rows(frame[frame.output_index == output].drop(columns="output_index")),
        }
        for output, (start, end) in enumerate(e.answer_spans or [])
    ]
    sources = [
        {"name": name, "text": text, "screened_out": i in hidden}
        for i, (name, text) in enumerate(zip(source_names(e), e.texts, strict=True))
    ]
    kept = ("question", "answer", "decoding", "scale", *RUN_FIELDS)
    record = {name: getattr(e, name) for name in kept}
    record |= {"warnings": warnings, "sources": sources, "spans": spans}
    folder.write(RECORD, record, {"explanation.safetensors": e, "explanation.html": answer_html(e)})


def print_summary(explanation: Explanation) -> None:
    e, names = explanation, source_names(explanation)
    hidden = f", {len(e.screened_out)} screened out" if e.screened_out else ""
    print(f"{len(names)} source(s){hidden}; {run_line(e)}")
    if e.decoding:
        print(printable(f"The model's own answer. Decoding: {e.decoding}."))
    for output in range(e.values.shape[1]):
        print(printable(_span_text(e, output)))
        sections = [section for section in source_sections(e, output) if section[0] != "unused"]
        for kind, members in sections:
            print(f"  {kind}:")
            for i in members:
                line = printable(f"{e.values[0, output, i]:+.3g} {names[i]}: {e.texts[i]}")
                print(f"    {_shortened(line, _WIDTH - 4)}")
        if not sections:
            print("  no source matters")
        for line in finding_lines(replace(e, feature_names=names), (0, output)):
            print(f"  {printable(line)}")


def report_line(explanation: Explanation) -> str:
    """A job's line for one question."""
    by_source = zip(source_names(explanation), *explanation.roles or [], strict=True)
    used = [name for name, *roles in by_source if {"needed", "backed up"} & set(roles)]
    answer = _shortened(printable(explanation.answer), 60)
    return f"{answer}; rests on {', '.join(used) or 'no source'}"


def _span_text(explanation: Explanation, output: int) -> str:
    return explanation.answer[slice(*explanation.answer_spans[output])]


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
