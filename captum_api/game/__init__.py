"""Games: a coalition matrix in, values or slopes out. Not part of the public interface."""

from ._model_game import ModelGame
from ._protocol import Game
from ._targets import LARGEST

__all__ = ["LARGEST", "Game", "ModelGame"]
