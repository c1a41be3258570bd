"""What every layer needs: checks of options, features, and files."""

from ._agreement import agree, value_dtype
from ._cells import Cell, cell_text, plain_cells
from ._checks import (
    FIRST,
    check_choice,
    check_count,
    check_example,
    listed,
    settle_seed,
    suggestion,
    widest_float,
)
from ._features import Features
from ._files import RecordFormat, public_name, write_atomically
from ._likeness import likeness
from ._numbers import look_like_numbers
