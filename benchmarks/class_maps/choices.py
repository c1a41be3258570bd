"""What each constant of the class map is worth, on `images`, the photographs of the tuning.

python -m benchmarks.class_maps.choices DATA
"""

import argparse
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

from benchmarks.class_maps.scoring import BASELINES, MODELS, Classifier, area_gaps, crop, spread
from benchmarks.shared.saved_results import remember, show
from captum_api import vision

CHANGES = {
    "none": ("vision._layers.STAGES", vision._layers.STAGES),
    "two stages": ("vision._layers.STAGES", 2),
    "smoothing twice as wide": ("vision._method.SMOOTHING", 1 / 14),
    "smoothing half as wide": ("vision._method.SMOOTHING", 1 / 56),
    "soft step twice as wide": ("game._relus.SOFTNESS", 1),
    "soft step half as wide": ("game._relus.SOFTNESS", 1 / 4),
    "8 points": ("vision._credit.FEW_POINTS", 8),
}


def score(classifier: Classifier, path: Path, constant: str, value: float) -> float:
    picture = crop(path)
    with patch(f"captum_api.{constant}", value):
        found = vision.class_map(classifier.model, picture, classifier.preprocess)
    gaps = area_gaps(
        classifier, classifier.preprocess(picture)[None], found.target, found.values[0]
    )
    return sum(gaps[name] for name in BASELINES) / len(BASELINES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=MODELS, default="resnet18")
    parser.add_argument("--changes", choices=CHANGES, nargs="+", default=list(CHANGES))
    parser.add_argument("--cases", type=int, default=32)
    args = parser.parse_args()
    torch.set_num_threads(1)
    classifier, saved = Classifier(args.model), partial(remember, f"choices-{args.model}")
    table = pd.DataFrame(
        {
            name: saved(f"{path.stem} {name}", partial(score, classifier, path, *CHANGES[name]))
            for name in dict.fromkeys(["none", *args.changes])
        }
        for path in spread(sorted((args.data / "images").glob("*.JPEG")))[: args.cases]
    )
    changes = table.sub(table.pop("none"), axis=0).agg(["mean", "sem"]).T
    show("Change in the insertion area minus the deletion area", changes)


if __name__ == "__main__":
    main()
