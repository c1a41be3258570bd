"""What the commands print, and which errors are the user's to mend."""

import sys
import traceback

PROGRAM = "captum-api"


def printable(text: object) -> str:
    r"""``text`` on one line, with the characters that could steer a terminal spelled out.

    >>> print(printable("red\x1b[31m\n  cat"))
    red\x1b[31m cat
    """
    line = " ".join(str(text).split())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def report(kind: str, message: object) -> None:
    """One line on standard error."""
    print(f"{PROGRAM}: {kind}: {printable(message)}", file=sys.stderr, flush=True)


def is_mistake(error: Exception) -> bool:
    """Whether a file failed, or this package refused a value.

    Any other error, such as a ValueError out of another library, was not foreseen.
    """
    if not isinstance(error, ValueError):
        return isinstance(error, OSError)
    *_, (origin, _) = traceback.walk_tb(error.__traceback__)
    return origin.f_globals.get("__name__", "").startswith("captum_api.")


def describe(error: Exception) -> str:
    return str(error) if is_mistake(error) else f"{type(error).__name__}: {error}"
