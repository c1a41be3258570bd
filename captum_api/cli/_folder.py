"""The one way in which a command writes. It replaces only what a command wrote.

Each JSON record carries the program's name, and the digests of the files that go with it. So a
file is a command's own if it is such a record, or if one lists it and it has not changed since.
"""

import json
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib.figure import Figure

from ._inputs import fingerprint
from ._migration import upgrade_record
from ._terminal import PROGRAM

FORMAT_VERSION = 1
RECORD = "explanation.json"
RESULT_RECORDS = (RECORD, "comparison.json", "checks.json")
JOB_RECORDS = ("job.json", "index.json", "report.json", "importance.json")
RESULT_FOLDERS = "*-" + "[0-9a-f]" * 12


class Folder:
    """A folder that is made and checked before the work, so that no work is lost to a refusal.

    Args:
        path: ``--out``, or the folder of one result in a job.
        names: The files that will be written.
        inputs: What the command reads, which it may neither replace nor remove.
    """

    def __init__(
        self, path: Path, names: Collection[str] = (), inputs: Iterable[Path | None] = ()
    ) -> None:
        self.path = path
        _make_folder(path)
        doomed = {*names, *(own_files(path, RESULT_RECORDS) if RECORD in names else ())}
        read = {os.path.realpath(file) for file in inputs if file}
        for name in sorted(doomed):
            if os.path.realpath(path / name) in read:
                raise ValueError(
                    f"{path / name} is an input, and would be lost; pass another --out."
                )
        self._check_free(names)
        self._modes = _modes(path, names)

    def write(self, name: str, record: dict[str, Any], files: Mapping[str, Any] = {}) -> None:
        """Write a JSON record and its files: texts, figures, or objects that have ``save``.

        The files of the record that it replaces go. With an explanation, so do its studies.
        """
        with TemporaryDirectory(prefix=f".{PROGRAM}-", dir=self.path) as temporary:
            stage = Path(temporary)
            for file, content in files.items():
                _save(stage / file, content)
            mark = {"format_version": FORMAT_VERSION, "written_by": PROGRAM}
            digests = {"files": {file: fingerprint(stage / file) for file in files}}
            text = json.dumps(mark | record | digests, indent=1, allow_nan=False)
            _save(stage / name, text + "\n")
            self._check_free([name, *files])
            self.take(stage, own_files(self.path, RESULT_RECORDS if name == RECORD else [name]))

    def take(self, stage: Path, outdated: Iterable[str]) -> None:
        """Move the files of `stage` here, with the permissions of those that they replace."""
        names = sorted(os.listdir(stage), key=lambda name: name.endswith(".json"))
        self._modes |= _modes(self.path, names)
        for name in names:
            if name in self._modes:
                (stage / name).chmod(self._modes[name])
            with (stage / name).open("rb") as file, suppress(OSError):  # Not every system can.
                os.fsync(file.fileno())
        for name in set(outdated) - set(names):
            (self.path / name).unlink(missing_ok=True)
        for name in names:
            (stage / name).replace(self.path / name)

    def _check_free(self, names: Iterable[str]) -> None:
        own = own_files(self.path)
        if others := [n for n in names if n not in own and os.path.lexists(self.path / n)]:
            raise in_the_way(self.path, others)


def in_the_way(folder: Path, names: Iterable[str]) -> ValueError:
    return ValueError(
        f"{folder} holds {', '.join(names)}, which {PROGRAM} did not write, or which changed "
        "since. Move that away, or pass another --out."
    )


def read_record(path: Path) -> dict[str, Any] | None:
    """A record that a command of any release wrote, in today's form; None for anything else."""
    try:
        record = json.loads(path.read_bytes()) if path.is_file() else None
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    return record if record.get("written_by") == PROGRAM else upgrade_record(path, record)


def read_summary(folder: Path) -> dict[str, Any]:
    """The record of a finished result, without its long list of features."""
    return (read_record(folder / RECORD) or {}) | {"features": None}


def own_files(folder: Path, records: Iterable[str] = (*RESULT_RECORDS, *JOB_RECORDS)) -> set[str]:
    """Those of the records that a command wrote, and their unchanged files. A link is neither."""
    own = set()
    for name in records:
        if record := read_record(folder / name):
            listed = record.get("files", {})
            there = (path for path in folder.iterdir() if path.name in listed and path.is_file())
            own |= {name, *(path.name for path in there if fingerprint(path) == listed[path.name])}
    return {name for name in own if not (folder / name).is_symlink()}


def without_results(files: Collection[Path]) -> list[Path]:
    """What a command wrote is no input of a later one."""
    own = {folder: own_files(folder) for folder in {file.parent for file in files}}
    in_jobs = {f for f in own if f.match(RESULT_FOLDERS) and read_record(f.with_name("job.json"))}
    return [f for f in files if f.parent not in in_jobs and f.name not in own[f.parent]]


def _make_folder(out: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            out.stat()  # Of a loop of links, mkdir says only that it exists.
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"--out {out} cannot be made a folder: {error.strerror}.") from error
    if not os.access(out, os.W_OK):
        raise ValueError(f"--out {out} is not writable; choose another folder.")


def _modes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {n: stat.S_IMODE((folder / n).stat().st_mode) for n in names if (folder / n).is_file()}


def _save(path: Path, content: Any) -> None:
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif isinstance(content, Figure):
        content.savefig(path, dpi=120)
    else:
        content.save(path)
