"""Games: a coalition matrix in, values or slopes out. Not part of the public interface."""

from ._answer_game import AnswerGame
from ._answer_scorer import AnswerScorer, Scorer, probe_language_model
from ._arguments import LARGEST, ONE_EXAMPLE
from ._evaluation import forward_mode
from ._game import Game, OnBatch
from ._gate_game import GateGame, Parts
from ._layer_game import LayerGame
from ._llm_attribution import without_faulty_cache
from ._model import Model, unwrap
from ._model_game import ModelGame
from ._noise import generator_states, is_noisy
from ._paths import integrate
from ._precision import Precision
from ._prefix_tree import shared_length
from ._recording import read_sites
from ._relus import Relus, secant, soft_step
from ._sites import Site
from ._subgame import Subgame
from ._switches import eagerly
from ._text_game import ScoreGame, TextGame
from ._trace import Hidden, Trace
