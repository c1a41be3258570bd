"""One call from any function of a set to what each of its members is worth."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from concurrent.futures import Executor
from typing import Any

from .._task import task_settings
from ..estimators import Preferences, estimate
from ..explanation import Explanation
from ._game import FunctionGame

# A fit takes seconds that no executor shares, so it runs only under estimator="best".
_PREFERENCES = Preferences(exact=2**11, evaluations=2000, walks=(2, 24))
_LONGEST_NAME = 60


def explain_game(
    value: Callable[[list[Any]], Any],
    players: Iterable[Any] | Mapping[Any, Any],
    *,
    rule: str = "api",
    direction: str = "auto",
    executor: Executor | None = None,
    **options: Any,
) -> Explanation:
    """Explain any function of a set: a model retrained on some columns, or an agent with tools.

    No coalition is evaluated twice. Unless ``n_samples`` or ``tolerance`` is given, the values take
    about 2,000 calls of ``value``, and more only for hundreds of players. If calls are dear, pass
    ``estimator="best"``, which spends seconds on a fit and often has far less error.

    Args:
        value: Takes a list of the players that are present, in their own order, and returns a
            number. The list may be empty. Seed it, since it is taken to give the same each time.
        players: A list of any objects, or a dict from names to objects.
        rule: ``"api"`` or ``"shapley"``.
        direction: Whether API restores what holds the value ``"up"`` or what pushes it
            ``"down"``. ``"auto"`` takes the side to which the players move it.
        executor: Calls ``value`` for many coalitions at once, with the same result: a pool of
            threads or processes, or Dask's ``client.get_executor()``. It is left open.
        **options: The options of :meth:`~captum_api.AggregatedPositiveInteractions.explain` that
            concern the estimate, such as ``backups``, ``evidence``, ``seed`` and
            ``max_evaluations``.

    Returns:
        An explanation with ``values`` of shape (1, n).

    Raises:
        ValueError: If there is no player, two have one name, or ``value`` fails or returns no
            finite number. The message names the coalition.

    Example:
        >>> explain_game(lambda tools: len(tools) > 0, ["search", "browse"]).values.tolist()
        [[1.0, 1.0]]
    """
    if not callable(value):
        raise TypeError(f"value is a {type(value).__name__}. Pass a function of a list of players.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor is {executor!r}. Pass a concurrent.futures.Executor, such as "
            "ThreadPoolExecutor(8), or client.get_executor() for a Dask client."
        )
    named = _name_players(players)
    settings = task_settings(options | {"direction": direction}, rule, _PREFERENCES)
    return estimate(FunctionGame(value, named, executor), settings, named)


def _name_players(players: object) -> dict[str, Any]:
    if not isinstance(players, Iterable) or isinstance(players, str | bytes | Set):
        raise TypeError(
            f"players is a {type(players).__name__}. Pass a list, or a dict from names to players."
        )
    if isinstance(players, Mapping):
        pairs = [(str(name), player) for name, player in players.items()]
    else:
        pairs = [(_name(player, position), player) for position, player in enumerate(players)]
    if not pairs:
        raise ValueError("players is empty. Pass at least one.")
    name, count = Counter(name for name, _ in pairs).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"Two players have the name {name!r}. Pass a dict from distinct names to the players."
        )
    return dict(pairs)


def _name(player: object, position: int) -> str:
    """Its own text, unless that is a whole table, or an address that differs from run to run."""
    text = str(player)
    is_short = len(text) <= _LONGEST_NAME and "\n" not in text and " at 0x" not in text
    if is_short or isinstance(player, str):
        return text
    return f"{getattr(player, '__name__', type(player).__name__)} {position}"
