"""Users' text as matplotlib labels."""

import unicodedata


def literal(text: object, width: int | None = None) -> str:
    r"""``text`` on one line, escaped so that matplotlib draws it and does not typeset it.

    Args:
        text: A name, a word or a class label.
        width: The most characters to show; a longer text ends in an ellipsis.

    >>> print(literal("from $5\nto $10"))
    from \$5 to \$10
    """
    line = "".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(text))
    if width is not None and len(line) > width:
        line = line[: width - 1] + "…"
    return line.replace("$", r"\$")
