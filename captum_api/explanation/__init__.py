"""The record that `explain` and the task functions return, and the views of it."""

from . import subjects
from ._backups import Backup, backup_groups, backup_sentence
from ._evidence import Evidence
from ._examples import concatenate
from ._layout import Layout
from ._record import Explanation
from ._renumbering import among_all, renumbered
from ._run import Run, students_t
from ._values import entry_at
from ._views import (
    backup_lines,
    check_explanation,
    evidence_at,
    evidence_fields,
    evidence_lines,
    importance,
    pair_matrices,
    row_index,
    strongest_pairs,
    top_pairs,
)
