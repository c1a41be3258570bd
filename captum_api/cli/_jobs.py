"""Long jobs over many inputs: atomic results, resuming, and sharing under torchrun.

A job's folder holds ``job.json`` (the settings), one folder for each finished input, and at the
end ``index.json``. A result is built under ``.partial`` and renamed when it is whole.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from PIL import Image

from ..explanation import Explanation
from ._folder import (
    RESULT_FOLDERS,
    RESULT_RECORDS,
    Folder,
    in_the_way,
    own_files,
    read_record,
)
from ._inputs import Item
from ._ranks import gather, is_first_rank, own_share
from ._terminal import describe, printable, report

SETTINGS, INDEX, PARTIAL, LOCK = "job.json", "index.json", ".partial", ".lock"
JOB_FILES = (SETTINGS, INDEX)
AHEAD = 8

T = TypeVar("T")


def run_job(
    out: Folder,
    settings: dict[str, Any],
    items: Sequence[Item[T]],
    work: Callable[[T, Folder], str],
    finish: Callable[[Folder, dict[str, Path], dict[str, str]], None] | None = None,
    files: Sequence[str] = (),
    is_current: Callable[[T, Path], bool] = lambda value, folder: True,
    look_ahead: Callable[[list[T]], None] = lambda values: None,
) -> int:
    """Do the items that have no result in ``out`` yet, and return the exit status.

    Args:
        out: The job's folder, checked for `JOB_FILES`. Under torchrun, every rank must see it.
        settings: All that the results depend on, as JSON values. One that is None may be absent
            from a job that is resumed, so a new option's default must be None.
        items: The inputs.
        work: Writes one result into the empty folder that it is given, and returns a line to
            print. Whatever it raises is reported, and the other items go on.
        finish: Called at the end, on the first rank, with the finished folders in order and the
            reasons of the failures, both by the items' labels.
        files: What every result holds. One that lacks any of them, or cannot read it, is redone.
        is_current: A further test of a result that is there. One that fails it is redone too.
        look_ahead: Gets the next few inputs before their `work`, to do for all what a batch does
            faster. It must not raise.
    """

    def is_done(item: Item[T]) -> bool:
        folder = out.path / item.folder
        return _is_whole(folder, files) and is_current(item.value, folder)

    plans = gather((settings, [item.name for item in items]))
    if any(plan != plans[0] for plan in plans):
        raise ValueError("the ranks have different settings, models or inputs; give all the same.")
    with ExitStack() as held:
        pending = []
        if is_first_rank():
            _begin(out, settings, items, held)
            pending = [i for i, item in enumerate(items) if not is_done(item)]
        pending = gather(pending)[0]
        own = [items[i] for i in own_share(pending)]
        failed: dict[str, str] = {}
        for batch in (own[start : start + AHEAD] for start in range(0, len(own), AHEAD)):
            look_ahead([item.value for item in batch if not item.error])
            failed |= _work_through(out.path, batch, work, files)
        failures = {label: why for share in gather(failed) for label, why in share.items()}
        if is_first_rank():
            shutil.rmtree(out.path / PARTIAL, ignore_errors=True)
            results = {item.label: item.folder for item in items if item.label not in failures}
            out.write(INDEX, {"results": results, "failed": failures})
            if finish:
                finish(out, {label: out.path / name for label, name in results.items()}, failures)
            print(
                f"{len(pending) - len(failures)} explained, {len(items) - len(pending)} already "
                f"done, {len(failures)} failed; see {printable(out.path / INDEX)}",
                flush=True,
            )
    return 1 if failures else 0


def _begin(out: Folder, settings: dict[str, Any], items: Iterable[Item], held: ExitStack) -> None:
    """Keep other jobs out of the folder until ``held`` closes, and other settings for good."""
    job, lock = read_record(out.path / SETTINGS), out.path / LOCK
    if not job:
        # Without a job, nothing but the empty lock of one that never began can be a command's.
        names = [PARTIAL, *[LOCK] * (lock.exists() and lock.stat().st_size > 0)]
        if others := [name for name in names if os.path.lexists(out.path / name)]:
            raise in_the_way(out.path, others)
    elif others := [p.name for p in out.path.glob(f"{PARTIAL}/*") if not _is_stage(p)]:
        raise in_the_way(out.path / PARTIAL, others)
    try:
        held.enter_context(FileLock(lock, timeout=0))
    except Timeout:
        raise ValueError(
            f"another job is writing to {out.path}; wait, or pass another --out."
        ) from None
    results = {path.name[-12:]: path for path in out.path.glob(RESULT_FOLDERS)}
    if results:
        _check_same_settings(out.path, settings)
    out.write(SETTINGS, {"settings": settings})
    shutil.rmtree(out.path / PARTIAL, ignore_errors=True)
    for item in items:  # A label depends on the other inputs, and the digest does not.
        if (found := results.get(item.folder[-12:])) and not (out.path / item.folder).exists():
            found.rename(out.path / item.folder)


def _is_stage(path: Path) -> bool:
    return path.is_dir() and bool(re.fullmatch(r"[0-9a-f]{32}", path.name))


def _check_same_settings(out: Path, settings: dict[str, Any]) -> None:
    if not (job := read_record(out / SETTINGS)):
        raise ValueError(f"{out} holds results, but no {SETTINGS}; pass another --out.")
    old, new = job["settings"], json.loads(json.dumps(settings))
    old["commit"] = old.get("commit") or new.get("commit")  # It is not always known.
    old |= {key: value for key, value in job.get("implied", {}).items() if new.get(key) == value}
    changes = [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in sorted(old | new)
        if old.get(key) != new.get(key)
    ]
    if changes:
        raise ValueError(
            f"{out} holds results made with other settings ({'; '.join(changes)}). "
            "Repeat those settings, or pass another --out."
        )


def _listed_files(folder: Path) -> set[str]:
    records = filter(None, (read_record(folder / name) for name in RESULT_RECORDS))
    return {name for record in records for name in record.get("files", ())}


def _is_whole(folder: Path, files: Sequence[str]) -> bool:
    names = {*files, *_listed_files(folder)}
    return folder.is_dir() and all(_is_readable(folder / name) for name in names)


def _check_unedited(folder: Path) -> None:
    """A file that changed and still opens, such as a picture with notes on it, is the user's."""
    changed = _listed_files(folder) - own_files(folder, RESULT_RECORDS)
    if edited := sorted(name for name in changed if _is_readable(folder / name)):
        raise in_the_way(folder, edited)


def _is_readable(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            Explanation.load(path)
        elif path.suffix == ".png":
            with Image.open(path) as picture:
                picture.verify()
        elif path.suffix == ".html":
            return b"</html>" in path.read_bytes()
        elif path.suffix == ".json":
            return read_record(path) is not None
    except (OSError, ValueError, SyntaxError):
        return False
    return True


def _work_through(
    out: Path, items: Sequence[Item[T]], work: Callable[[T, Folder], str], files: Sequence[str]
) -> dict[str, str]:
    """Publish each item's result as it finishes, and return why the others failed, by label."""
    failures = {}
    for item in items:
        stage, folder = out / PARTIAL / uuid.uuid4().hex, out / item.folder
        try:
            if item.error:
                raise item.error
            _check_unedited(folder)
            line = work(item.value, Folder(stage))
            if folder.exists():  # It is damaged or outdated. What the user put there stays.
                Folder(folder).take(stage, {*files, *own_files(folder, RESULT_RECORDS)})
            else:
                stage.rename(folder)
        except Exception as error:
            why = describe(error)
            report("failed", f"{item.name}: {why}")
            if isinstance(item.value, Path):
                why = why.replace(str(item.value), item.label)
            failures[item.label] = printable(why.replace(f"{out}{os.sep}", ""))
        else:
            print(printable(f"{item.name}: {line}"), flush=True)
    return failures
