"""What the tasks share: their options, a classifier's classes, and the output to explain."""

from ._classes import ClassNames, find_class, name_classes
from ._options import task_settings
from ._outputs import output_matrix, weight_of
from ._question import OUTPUTS, Question, Scores, ask
