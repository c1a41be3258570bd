"""What every estimator runs on: the cache, the ranks and the progress bar."""

from ._cached_game import BLOCK_ELEMENTS, CachedGame
from ._ranks import Ranks
