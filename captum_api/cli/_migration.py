"""All that the commands know of what the two releases called 0.1.0 wrote.

Their records did not name the program or list their files, so both are known by their contents.
Their API was always "up", and came from slopes where the features were many.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._inputs import fingerprint

_KEYS = {
    "explanation.json": {"estimator", "n_samples", "n_evaluations"},
    "comparison.json": {"methods", "notes"},
    "checks.json": {"maps"},
    "job.json": {"settings"},
    "index.json": {"results", "failed"},
    "report.json": {"photographs"},
    "importance.json": {"features"},
}
# The files that went with a record, by its name and by a key that tells the commands apart.
_FILES = {
    ("explanation.json", "estimator"): ["explanation.safetensors"],
    ("explanation.json", "photograph"): ["explanation.png", "class_map.safetensors"],
    ("explanation.json", "texts"): ["explanation.html"],
    ("explanation.json", "question"): ["explanation.html"],
    ("explanation.json", "edges"): ["explanation.png", "model.safetensors"],
    ("comparison.json", "methods"): ["comparison_maps.png", "comparison_curves.png"],
    ("report.json", "photographs"): ["report.html"],
    ("importance.json", "features"): ["importance.png"],
}
_MARKS = {
    ".png": b"Software\0Matplotlib",
    ".html": b'><head><meta charset="utf-8">',
    ".safetensors": b'"format":"captum_api.',
}


def upgrade_record(path: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """The record as it is written today, or None if no release wrote it."""
    if record.get("format_version") != 1 or not _KEYS[path.name] <= record.keys():
        return None
    names = [n for key in record for n in _FILES.get((path.name, key), ())]
    files = {name: fingerprint(file) for name in names if _is_marked(file := path.with_name(name))}
    record = record | {"files": files}
    if path.name == "job.json":
        return _upgrade_job(record)
    if "photograph" in record and "maps" not in record:  # The first release had no --maps.
        record |= {"maps": {"api": {}, "shapley": {}}, "predicted": _predicted(path, record)}
    return record


def api_titles(records: Sequence[dict[str, Any]]) -> list[str]:
    """A title for each of a job's results. Two with different titles cannot be ranked together."""
    any_down = any((r.get("rule"), r.get("direction")) == ("api", -1) for r in records)

    def title(record: dict[str, Any]) -> str:
        would_be_down = "direction" not in record and record["output"] < record["baseline_output"]
        marks = ["gradient"] * (record["estimator"] == "gradient")
        marks += ["up"] * (any_down and would_be_down)
        return f"API ({', '.join(marks)})" if marks else "API"

    return list(map(title, records))


def _is_marked(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        start = file.read(8)
        # The header of a safetensors file follows its own length.
        size = int.from_bytes(start, "little") if path.suffix == ".safetensors" else 100
        return _MARKS[path.suffix] in file.read(min(size, path.stat().st_size))
    return False


def _upgrade_job(record: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(settings := record["settings"], dict) or "command" not in settings:
        return None
    settings.pop("version", None)
    if "@" in settings.get("model", ""):  # A Hub model's name had its commit attached, or None.
        settings["model"], _, commit = settings["model"].rpartition("@")
        settings.setdefault("commit", None if commit == "None" else commit)
    # Naming what were the defaults finishes the job with the maps that it began with.
    return record | {"implied": {"direction": "up", "--direction": "up", "--estimator": "gradient"}}


def _predicted(path: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """The first release kept only the class that it explained, which --target may have chosen."""
    with suppress(OSError, ValueError, KeyError):
        job = json.loads(path.parent.with_name("job.json").read_bytes())
        if job["settings"]["--target"] is None:
            name = record["target_name"].partition(" against ")[0]
            return {"index": record["target"], "name": name, "probability": record["probability"]}
    return None
