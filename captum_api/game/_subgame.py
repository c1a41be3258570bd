"""A game on some features of another."""

from torch import Tensor

from ._game import Game, OnBatch


class Subgame(Game):
    """The features at the positions `kept` play, and the others are always absent.

    `ends` holds v(∅) and v(all) of the whole game, which say to which side each output moved.
    If the `rest_plays`, the others are one more feature, which comes last.
    """

    def __init__(
        self, game: Game, kept: Tensor, ends: Tensor | None = None, *, rest_plays: bool = False
    ) -> None:
        self._game, self._kept, self._ends = game, kept, ends
        self.n_features, self.shape, self.device = len(kept) + rest_plays, game.shape, game.device
        self.result_dtype, self.noisy = game.result_dtype, game.noisy
        self.half_precision = game.half_precision

    def sides(self, direction: str, empty: Tensor, full: Tensor) -> Tensor:
        return self._game.sides(direction, *((empty, full) if self._ends is None else self._ends))

    def values(self, coalitions: Tensor, on_batch: OnBatch | None = None) -> Tensor:
        own, rest = coalitions.tensor_split([len(self._kept)], 1)
        widened = rest.any(1, keepdim=True).repeat(1, self._game.n_features)
        widened[:, self._kept] = own
        return self._game.values(widened, on_batch)
