"""The class map of a photograph, or of many in batches."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .._base import agree, check_count
from .._task import ClassNames
from ..estimators import Settings, with_findings
from ..explanation import Explanation
from ..game import Model, ModelGame, unwrap
from ._credit import credit_cells
from ._layers import Layers
from ._method import baseline_images, explanation_of
from ._prepared import PreparedImage, prepare_image
from ._score import Score

# A batch holds the graph of the whole model, which for a ResNet-50 is about 1.5 GB at this size.
BATCH_PIXELS, MOST_IN_BATCH = 4 * 224 * 224, 64
_MISTAKES = (FileNotFoundError, TypeError, ValueError)


def class_map(
    model: nn.Module,
    image: Any,
    preprocess: Callable[..., Any],
    *,
    class_names: ClassNames | None = None,
    target: Any = None,
    against: Any = None,
    score: Score | None = None,
    grid: int | tuple[int, int] = 14,
    layers: Layers | None = None,
    superpixels: int | None = None,
    baselines: Any = None,
    outputs: str = "auto",
    feature_mask: Any = None,
    additional_forward_args: Any = None,
    evidence: bool | float = False,
    backups: bool | float = False,
    max_evaluations: int = 1_000_000,
    n_samples: int | None = None,
    perturbations_per_eval: int | None = None,
    show_progress: bool = False,
    seed: int | None = None,
) -> Any:
    """Show which patches of a photograph speak for a class, and which against it.

    The map blends the credit of the positions of up to three hidden layers. It is neither API
    nor a Shapley value, and its values have no unit. It shows both sides, so it takes no
    ``direction``. The other arguments are those of :func:`explain_image`.

    Args:
        model: A convolutional network or a vision transformer in evaluation mode. It may be a
            :func:`~captum_api.fast_copy`.
        image: One photograph, or a list, which is computed in batches. With a list, ``target``
            and ``against`` may be lists too.
        layers: Modules of the model, or their names. By default they are found for you.
        baselines: The image whose activations stand for "nothing": ``"zero"`` after normalisation
            (the default), ``"black"``, ``"mean"``, ``"blur"``, a number or a tensor.
        evidence: Whether to find patches that are enough for the class, and patches without which
            it is lost. The map leads the search, and forward passes of the model check each set.
        backups: Whether to find the patches that matter only once others are absent, likewise.
        max_evaluations: The most that these searches may bring ``n_evaluations`` to.
        n_samples: As :meth:`ClassMap.attribute` takes it, like ``show_progress`` and ``seed``.
        perturbations_per_eval: How many images go into one call. None lets the library choose.

    Returns:
        An explanation with ``rule="class"`` and values of shape (1, patches), ready for
        :func:`~captum_api.visualization.plot_image`. For a list of photographs, a list of them.
    """
    search = Settings(
        evidence=evidence,
        backups=backups,
        max_evaluations=max_evaluations,
        progress="Class map" if show_progress else None,
    )
    layers = list(layers) if isinstance(layers, Iterator) else layers  # Each batch reads them.
    maker = MapMaker(layers, n_samples, additional_forward_args, perturbations_per_eval, search)

    def prepare(photograph: Any, target: Any, against: Any) -> PreparedImage:
        return prepare_image(
            model,
            photograph,
            preprocess,
            class_names=class_names,
            target=target,
            against=against,
            score=score,
            grid=grid,
            superpixels=superpixels,
            feature_mask=feature_mask,
            baselines=baselines,
            outputs=outputs,
            additional_forward_args=additional_forward_args,
        )

    if not isinstance(image, list | tuple):
        return maker.together([prepare(image, target, against)], show_progress)[0]
    classes = _for_each(target, "target", len(image)), _for_each(against, "against", len(image))
    prepared = []
    for place, question in enumerate(zip(image, *classes, strict=True)):
        with _naming(place):
            prepared.append(prepare(*question))
    return maker.in_batches(prepared, show_progress)


def _for_each(classes: Any, name: str, count: int) -> Sequence[Any]:
    if not (isinstance(classes, list | tuple) or getattr(classes, "ndim", 0) > 0):
        return [classes] * count
    if len(classes) != count:
        raise ValueError(f"{name} has {len(classes)} classes for {count} photographs.")
    return classes


@contextmanager
def _naming(place: int) -> Iterator[None]:
    try:
        yield
    except _MISTAKES as error:
        kind = next(one for one in _MISTAKES if isinstance(error, one))
        raise kind(f"image[{place}]: {error}") from error


@dataclass(frozen=True)
class MapMaker:
    """Makes the class maps of photographs that are prepared for one model."""

    layers: Layers | None = None
    n_samples: int | None = None
    arguments: Any = None
    batch_size: int | None = None
    search: Settings = field(default_factory=Settings)

    def in_batches(
        self, prepared: Sequence[PreparedImage], show_progress: bool
    ) -> list[Explanation]:
        maps: dict[int, Explanation] = {}
        with tqdm(desc="Class maps", total=len(prepared), disable=not show_progress) as bar:
            for places in self._batches(prepared):
                if len(places) > 1:
                    with suppress(Exception):  # A model may object to a batch in any way.
                        found = self.together([prepared[place] for place in places])
                        maps.update(zip(places, found, strict=True))
                for place in (place for place in places if place not in maps):
                    with _naming(place):
                        (maps[place],) = self.together([prepared[place]])
                bar.update(len(places))
        return [maps[place] for place in range(len(prepared))]

    def _batches(self, prepared: Sequence[PreparedImage]) -> Iterator[list[int]]:
        """The places of photographs whose inputs have one shape."""
        by_shape = defaultdict(list)
        for place, one in enumerate(prepared):
            by_shape[one.arguments["inputs"].shape].append(place)
        for shape, places in by_shape.items():
            size = min(max(BATCH_PIXELS // shape[2:].numel(), 1), MOST_IN_BATCH)
            if self.batch_size is not None:
                size = check_count("perturbations_per_eval", self.batch_size)
            yield from (places[start : start + size] for start in range(0, len(places), size))

    def together(
        self, prepared: Sequence[PreparedImage], show_progress: bool = False
    ) -> list[Explanation]:
        options = {
            "additional_forward_args": self.arguments,
            "perturbations_per_eval": self.batch_size,
        }
        games = [ModelGame(one.forward, **one.arguments, **options) for one in prepared]
        images = torch.cat([game.inputs[0] for game in games])
        baselines = torch.cat(list(map(baseline_images, games)))
        model = Model(_OwnQuestions(prepared), self.arguments)
        model.precision = prepared[0].precision
        credit = credit_cells(
            model, images, baselines, 0, self.layers, self.n_samples, show_progress
        )
        alone = torch.cat([one.scores[:, one.arguments["target"]] for one in prepared])
        seen = torch.cat([one.scores.flatten() for one in prepared])
        is_as_alone = credit.is_as_alone and agree(credit.output, alone, seen, model.half_precision)
        if len(prepared) > 1 and not is_as_alone:
            raise ValueError("A photograph would get another map in this batch than alone.")
        maps = []
        for row, (one, game) in enumerate(zip(prepared, games, strict=True)):
            found = explanation_of(game, credit.of_example(row, one.arguments["target"]))
            found = with_findings(game, found, self.search)
            maps.append(one.described(replace(found, feature_names=one.feature_names)))
        return maps


class _OwnQuestions(nn.Module):
    """Each photograph's explained output, as a column."""

    def __init__(self, prepared: Sequence[PreparedImage]) -> None:
        super().__init__()
        self.model, self.training = prepared[0].forward.model, prepared[0].forward.training
        self.questions = [one.forward.question for one in prepared]

    def forward(self, *arguments: Any) -> Tensor:
        rows = unwrap(self.model(*arguments)).reshape(len(self.questions), -1)
        pairs = zip(self.questions, rows, strict=True)
        return torch.stack([question.scores(row)[:, question.target] for question, row in pairs])
