"""What an explanation can be about. A new task adds a file here."""

from ._answer import Answer, Sentence
from ._heads import Heads
from ._outcome import MissingArrow, Outcome
from ._photograph import Photograph
from ._subject import Subject
from ._table import Table
from ._text import Text
