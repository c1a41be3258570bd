"""What is enough for an output, and what breaks it.

With s(S) = (v(S) − v(∅)) / (v(all) − v(∅)), a set is sufficient if s(S) reaches the share, and
necessary if s(all without S) does not.
"""

from ...explanation import Evidence
from ._covers import NEARLY
from ._inquiry import Asks, Inquiry, bits
from ._minimal_sets import MOST_LISTED, Members, SetSearch, from_table


def find_evidence(inquiry: Inquiry, share: float) -> list[Evidence]:
    """A record for each game."""
    if inquiry.table is None:
        found = _search(inquiry, share)
    else:
        reached = (inquiry.table - inquiry.empty) / inquiry.change >= NEARLY * share
        found = list(zip(from_table(reached), from_table(~reached.flip(0)), strict=True))
    records = []
    for change, (sufficient, necessary) in zip(inquiry.change, found, strict=True):
        complete = inquiry.table is not None and max(len(sufficient), len(necessary)) <= MOST_LISTED
        record = Evidence(_smallest(sufficient), _smallest(necessary), complete, share)
        records.append(record if change else Evidence([], [], True, share))
    return records


def _search(inquiry: Inquiry, share: float) -> list[tuple[list[Members], list[Members]]]:
    def both_kinds(own: list[list[float]], empty: float, change: float) -> list[SetSearch]:
        def reaches(coalition: int) -> Asks[bool]:
            (value,) = yield [coalition]
            return (value - empty) / change >= NEARLY * share

        def is_necessary(members: list[int]) -> Asks[bool]:
            return not (yield from reaches(inquiry.everything ^ bits(members)))

        return [
            SetSearch(own, lambda members: reaches(bits(members))),
            SetSearch(own, is_necessary),
        ]

    changes = inquiry.change.tolist()
    guides = (inquiry.guides * inquiry.change.sign()).permute(2, 0, 1).tolist()
    searches = list(map(both_kinds, guides, inquiry.empty.tolist(), changes))
    inquiry.run(
        (game, search.run()) for game, own in enumerate(searches) if changes[game] for search in own
    )
    return [(keeping.found, removing.found) for keeping, removing in searches]


def _smallest(sets: list[Members]) -> list[Members]:
    return sorted(sets, key=lambda members: (len(members), members))[:MOST_LISTED]
