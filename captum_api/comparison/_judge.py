"""All the metrics for one method's scores, with no coalition evaluated twice."""

from typing import NamedTuple

import torch
from captum.metrics import infidelity
from torch import Tensor

from .._study import Attributed, Study
from ..game import Model
from ..metrics import Curve, Ranking, divergence, output_kind, trace

STEPS = 10
PAPER_SHARE = 0.3
MATCH_THRESHOLD = 1e-3
PERTURBATIONS = 32
COALITIONS_AT_ONCE = 64


class Measured(NamedTuple):
    """A method's scores (B, n), its columns of the table, each (B,), and its curves by kind."""

    scores: Tensor
    columns: dict[str, Tensor]
    curves: dict[str, Curve]


class Judge:
    """Scores rankings on one study. `logits=None` tells from the outputs whether they are."""

    def __init__(self, study: Study, logits: bool | None, seed: int) -> None:
        scores = None if logits is False else study.class_scores
        if logits and scores is None:
            raise ValueError(
                "logits=True needs an output of shape (B, classes), with two classes or more, and "
                "a class as the target. For other models leave `logits` out."
            )
        self.study = study
        if scores and not logits:
            model = Model(study.forward_func, study.additional_forward_args)
            kind = output_kind(scores[1], model, study.game.inputs)
            scores = None if kind == "probabilities" else scores
        self._logits = scores
        generator = torch.Generator().manual_seed(seed + 1)
        draws = torch.rand(PERTURBATIONS, 1, study.game.n_features, generator=generator)
        self._removed = (draws < PAPER_SHARE).expand(-1, study.batch_size, -1)
        self._seen: dict[bytes, Tensor] = {}

    def total(self) -> Tensor:
        """v(all) − v(∅), of shape (B,)."""
        everything = torch.ones_like(self.study.game.held)
        full, empty = self._output(torch.stack([everything, ~everything]))
        return full - empty

    def measure(self, run: Attributed) -> Measured:
        scores, ranking = run.scores, Ranking(self.study.game, run.scores)
        curves = {
            "insertion": trace(self._level, ranking, STEPS),
            "deletion": trace(self._level, ranking, STEPS, "most"),
        }
        columns = {
            "insertion": trace(self._output, ranking, STEPS).at(PAPER_SHARE),
            "deletion": trace(self._output, ranking, STEPS, "least").at(PAPER_SHARE),
            **{f"{kind}_area": curve.auc for kind, curve in curves.items()},
        }
        if self._logits:
            counts = torch.arange(scores.shape[1] + 1)
            divergences = self._read(ranking.top(counts[:, None]))[..., 2].T
            matched = (divergences < MATCH_THRESHOLD) | (counts >= ranking.n_features[:, None])
            columns["features_to_match"] = matched.int().argmax(1)
            curves["divergence"] = Curve(counts.double() / counts[-1], divergences)
        columns["infidelity"] = self._infidelity(scores, normalize=False)
        columns["scaled_infidelity"] = self._infidelity(scores, normalize=True)
        for cost in ("evaluations", "seconds"):
            columns[cost] = torch.full((len(scores),), getattr(run, cost))
        return Measured(scores, columns, curves)

    def _infidelity(self, scores: Tensor, normalize: bool) -> Tensor:
        """Captum's infidelity, on inputs that are one switch for each feature.

        That equals its value on the real inputs when whole features are perturbed and a feature's
        score is divided among its elements, and lets all the methods share the evaluations.
        """
        batch_size, n = scores.shape
        removed = self._removed.transpose(0, 1).flatten(0, 1).to(scores.dtype)

        def output(switches: Tensor) -> Tensor:
            return self._output(switches.view(batch_size, -1, n).transpose(0, 1) > 0).T.flatten()

        return infidelity(
            output,
            lambda switches: (removed, switches - removed),
            torch.ones_like(scores),
            scores.contiguous(),
            n_perturb_samples=PERTURBATIONS,
            normalize=normalize,
        ).clamp(min=0)

    def _output(self, coalitions: Tensor) -> Tensor:
        return self._read(coalitions)[..., 0]

    def _level(self, coalitions: Tensor) -> Tensor:
        """What the curves show: the class's probability, or the output if it is no logit."""
        return self._read(coalitions)[..., 1 if self._logits else 0]

    def _read(self, coalitions: Tensor) -> Tensor:
        """For coalitions (K, B, n): the output and, for logits, the probability and divergence."""
        keys = [coalition.numpy().tobytes() for coalition in coalitions]
        new = list({key: k for k, key in enumerate(keys) if key not in self._seen}.values())
        for start in range(0, len(new), COALITIONS_AT_ONCE):
            chunk = new[start : start + COALITIONS_AT_ONCE]
            for k, reading in zip(chunk, self._evaluate(coalitions[chunk]), strict=True):
                self._seen[keys[k]] = reading
        return torch.stack([self._seen[key] for key in keys])

    def _evaluate(self, coalitions: Tensor) -> Tensor:
        game, original = self._logits or (self.study.game, None)
        outputs = game.values(coalitions).cpu().double()
        if original is None:
            return outputs[..., None]
        original = original.cpu()
        chosen = (slice(None), torch.arange(self.study.batch_size), self.study.classes())
        readings = outputs[chosen], outputs.softmax(-1)[chosen], divergence(original, outputs)
        return torch.stack(readings, dim=-1)
