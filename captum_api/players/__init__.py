"""Any function of a set of players."""

from ._explain import explain_game
