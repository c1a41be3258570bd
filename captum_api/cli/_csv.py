"""Lines of cells, with the separator that `csv.Sniffer` finds."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress

# Where several would do, the first is taken: names hold commas far more often than tabs.
SEPARATORS = "\t;,|"
_QUOTED = '"[^"]*"|["\']'


def find_separator(lines: Sequence[str]) -> str:
    """That of the table which starts here. If its rows are ragged, the first line decides."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    for sample in (lines[:10], lines[:1]):
        with suppress(csv.Error):  # Quotes would mislead the sniffer, and apostrophes too.
            return sniffer.sniff(re.sub(_QUOTED, "", "\n".join(sample)), SEPARATORS).delimiter
    return ","


def split_cells(text: str, separator: str | None = None) -> list[list[str]]:
    """The lines that are not blank, as cells. A stray quote cannot reach into the next line."""
    stripped = (line.rstrip(",;\t ") for line in text.replace("\xa0", " ").split("\n"))
    lines = list(filter(None, stripped))
    # A title may stand above the table, and a note below it.
    separator = separator or find_separator(lines[len(lines) // 2 :] + lines)
    rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]
