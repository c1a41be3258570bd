"""The cells of the explained rows and of the background, and tables that mix them."""

from ._cells import Cells
from ._gather import gather
