"""Run ``captum-api image`` on one photograph, or on many as a job."""

import argparse
import os
from pathlib import Path
from typing import Any

from .._folder import Folder
from .._inputs import fingerprint
from .._jobs import JOB_FILES, run_job
from .._ranks import is_shared
from .._terminal import printable
from . import MAPS, SUBFOLDERS
from ._explainer import BACKUPS_FILE, FILES, Explainer
from ._maps import CLASS_FILE
from ._masks import find_masks
from ._photographs import list_photographs
from ._report import REPORT_FILES, Reporter
from ._studies import CHECK_FILES, COMPARE_FILES
from ._truth import read_truth

# No result depends on these, except on --truth, for which `Explainer.is_current` looks.
NOT_SETTINGS = ("photographs", "out", "device", "run", "truth", "masks")


def run(args: argparse.Namespace) -> int:
    is_job = len(args.photographs) > 1 or any(map(os.path.isdir, args.photographs))
    _check(args, is_job)
    files = FILES + COMPARE_FILES * args.compare + CHECK_FILES * args.check
    files += (BACKUPS_FILE,) * bool(args.backups)
    names = files + (CLASS_FILE,) * ("class" in (args.maps or MAPS))
    table = None if args.truth in (None, SUBFOLDERS) else Path(args.truth)
    others = list(filter(None, [args.weights, args.labels, args.masks, table, Path(args.model)]))
    out = Folder(args.out, JOB_FILES + REPORT_FILES if is_job else names, args.photographs + others)
    explainer = Explainer(args)
    if not is_job:
        explainer.explain(next(iter(args.photographs), None), out, show=_print_lines)
        return 0
    items = list_photographs(args.photographs, explainer.channels, others)
    if args.truth:
        explainer.truth = read_truth(args.truth, items, explainer.class_of, explainer.n_unnamed)
    masks = find_masks(args.masks, items) if args.masks else {}
    reporter = Reporter(explainer, {item.label: item.value for item in items}, masks)
    steps = explainer.explain, reporter.write, files, explainer.is_current, explainer.look_ahead
    return run_job(out, _settings(args, explainer), items, *steps)


def _check(args: argparse.Namespace, is_job: bool) -> None:
    """What can be refused before a model is fetched."""
    if is_shared() and not is_job:
        raise ValueError("torchrun shares photographs between its processes; give it a folder.")
    if (args.truth or args.masks) and not is_job:
        raise ValueError("--truth and --masks are for the report on a folder of photographs.")
    if args.weights_key is not None and not args.weights:
        raise ValueError("--weights-key chooses a model in a checkpoint; pass that as --weights.")
    if args.truth and (args.target, args.against) != (None, None):
        raise ValueError("--truth chooses the classes to explain; drop --target and --against.")
    if args.truth not in (None, SUBFOLDERS) and not os.path.isfile(args.truth):
        raise ValueError(f"--truth {args.truth} is neither a file nor the word {SUBFOLDERS}.")
    folders = [os.path.realpath(path) for path in args.photographs if os.path.isdir(path)]
    if os.path.realpath(args.out) in folders:
        raise ValueError(f"--out is the photographs' own folder; try --out {args.out / 'maps'}.")
    if args.masks and os.path.realpath(args.masks) in folders:
        raise ValueError("--masks is the photographs' own folder; give the masks another.")
    if not is_job and args.photographs and not os.path.lexists(args.photographs[0]):
        raise ValueError(f"{args.photographs[0]} does not exist.")


def _print_lines(text: str) -> None:
    for line in text.splitlines():
        print(line if line.isprintable() else printable(line), flush=True)


def _settings(args: argparse.Namespace, explainer: Explainer) -> dict[str, Any]:
    """Files count by their contents, so they may move but not change."""
    settings = {key: value for key, value in vars(args).items() if key not in NOT_SETTINGS}
    for key in ("weights", "labels", "model"):
        if settings[key] and (key != "model" or os.path.isdir(args.model)):
            settings[key] = fingerprint(Path(settings[key]))
    settings["maps"] = None if args.maps in (None, list(MAPS)) else ",".join(args.maps)
    settings["precision"] = explainer.precision
    named = {f"--{key.replace('_', '-')}": value for key, value in settings.items()}
    return {"command": "image", "commit": explainer.commit} | named
