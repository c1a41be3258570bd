"""The causal graph."""

from collections.abc import Iterable, Iterator
from itertools import compress
from numbers import Integral
from typing import Any

import networkx as nx

from .._base import check_count, suggestion
from ._ancestry import Ancestry, Name, members


def as_name(value: object) -> Name:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral):
        return int(value)
    raise TypeError(f"A variable is named by a string or an integer, but got {value!r}.")


def as_names(values: Any, argument: str) -> list[Name]:
    if isinstance(values, str):
        raise TypeError(f"`{argument}` is a list of names, but got {values!r}. Pass [{values!r}].")
    return [as_name(value) for value in values]


class CausalGraph:
    """A directed acyclic graph of causes and effects, with hidden confounders.

    Args:
        edges: (cause, effect) pairs, or a networkx `DiGraph`. Names are strings or integers.
        confounders: Pairs of variables that have a hidden common cause.
        variables: Further variables, which no edge mentions.

    Attributes:
        variables: All names, causes before their effects and otherwise as first mentioned.
        edges: The (cause, effect) pairs.
        confounders: The confounded pairs.

    Example:
        >>> graph = CausalGraph([("age", "education"), ("education", "salary")])
        >>> graph.reduce({"age", "education"}, "salary")
        frozenset({'education'})
        >>> graph.count_classes("salary"), graph.is_identifiable("salary")
        (3, True)
    """

    def __init__(
        self,
        edges: Iterable[tuple[Name, Name]] | nx.DiGraph,
        confounders: Iterable[tuple[Name, Name]] = (),
        *,
        variables: Iterable[Name] = (),
    ) -> None:
        digraph = _digraph(edges, as_names(variables, "variables"))
        mentioned = {name: position for position, name in enumerate(digraph)}
        self.variables: tuple[Name, ...] = tuple(
            nx.lexicographical_topological_sort(digraph, key=mentioned.get)
        )
        self.edges: tuple[tuple[Name, Name], ...] = tuple(digraph.edges)
        order: Any = {name: position for position, name in enumerate(self.variables)}
        self._parents = {name: tuple(sorted(digraph.pred[name], key=order.get)) for name in order}

        pairs: dict[frozenset[Name], tuple[Name, Name]] = {}
        for first, second in _pairs(confounders, "confounders"):
            if first == second:
                raise ValueError(f"A confounder joins two variables, but got {first!r} twice.")
            pairs.setdefault(frozenset(self._known((first, second))), (first, second))
        self.confounders: tuple[tuple[Name, Name], ...] = tuple(pairs.values())

    def __repr__(self) -> str:
        return f"CausalGraph({list(self.edges)}, confounders={list(self.confounders)})"

    def parents(self, variable: Name) -> tuple[Name, ...]:
        """The variable's observed direct causes."""
        self._known([variable])
        return self._parents[variable]

    def ancestors(self, variable: Name) -> tuple[Name, ...]:
        """The variable's observed causes, direct or not."""
        return tuple(self._ancestry(self.parents(variable)).names)

    def reduce(self, coalition: Iterable[Name], outcome: Name) -> frozenset[Name]:
        """The coalition's basis: its members with a path to `outcome` that avoids the others.

        Setting the basis has the same effect on the outcome as setting the whole coalition.
        """
        names = self._known(coalition, "coalition")
        if outcome in names:
            raise ValueError(f"The coalition holds the outcome {outcome!r}. Leave it out.")
        ancestry = self._ancestry(self.parents(outcome))
        basis, _ = ancestry.split(ancestry.to_matrix([ancestry.bits(names)]))
        return frozenset(compress(ancestry.names, basis[0]))

    def count_classes(self, outcome: Name, *, limit: int | None = None) -> int:
        """The number r of irreducible coalitions, counted without listing them.

        Counting can take exponential time too. With a `limit`, it stops once r is known to be
        larger, and returns `limit + 1`.
        """
        if limit is not None:
            check_count("limit", limit)
        return self._ancestry(self.parents(outcome)).count(limit)

    def list_classes(self, outcome: Name) -> Iterator[frozenset[Name]]:
        """The r irreducible coalitions, one at a time, in O(r) steps."""
        ancestry = self._ancestry(self.parents(outcome))
        return (frozenset(ancestry.names[p] for p in members(bits)) for bits in ancestry.bases())

    def is_identifiable(self, outcome: Name) -> bool:
        """Whether observed data determine P(outcome | do(S)) for every coalition S."""
        return not self.unidentifiable(outcome)

    def unidentifiable(self, outcome: Name) -> tuple[Name, ...]:
        """The variables whose effect on `outcome` observed data do not determine.

        If each single variable's effect is identifiable, then so is each coalition's.
        """
        return self._ancestry([outcome]).unidentifiable(self.confounders)

    def _ancestry(self, reads: Iterable[Name]) -> Ancestry:
        return Ancestry(self._parents, self._known(reads))

    def _with_edge(self, cause: Name, effect: Name) -> "CausalGraph":
        """A copy in which `cause` is the last parent of `effect`, and the rest keep their order."""
        edges = [*self.edges, (cause, effect)]
        graph = CausalGraph(edges, self.confounders, variables=self.variables)
        graph._parents |= self._parents | {effect: (*self._parents[effect], cause)}
        return graph

    def _district(self, variable: Name, among: Iterable[Name] | None = None) -> list[Name]:
        """The variable, and those `among` that a path of hidden causes joins to it."""
        links = nx.empty_graph(self.variables if among is None else [*among, variable])
        links.add_edges_from(pair for pair in self.confounders if set(pair) <= set(links))
        found = nx.node_connected_component(links, variable)
        return [name for name in self.variables if name in found]

    def _hidden(self, variable: Name) -> tuple[tuple[Name, Name], ...]:
        return tuple(pair for pair in self.confounders if variable in pair)

    def _known(self, names: Any, argument: str = "names", advice: str = "") -> list[Name]:
        """The names, each of which must be a variable."""
        names = as_names(names, argument)
        for name in names:
            if name not in self._parents:
                hint = suggestion(name, self.variables)
                raise ValueError(f"The graph has no variable {name!r}. {hint} {advice}".rstrip())
        return names


def _pairs(pairs: Any, argument: str) -> Iterator[tuple[Name, ...]]:
    for pair in pairs:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise TypeError(
                f"`{argument}` is a list of pairs, such as [('a', 'b')], but it holds {pair!r}."
            )
        yield tuple(map(as_name, pair))


def _digraph(edges: Any, variables: list[Name]) -> nx.DiGraph:
    digraph = nx.DiGraph()
    digraph.add_nodes_from(variables)
    if isinstance(edges, nx.Graph):
        if not edges.is_directed():
            raise TypeError(
                "Got an undirected graph. Pass a networkx DiGraph, from cause to effect."
            )
        digraph.add_nodes_from(as_names(edges.nodes, "edges"))
        edges = edges.edges()
    digraph.add_edges_from(_pairs(edges, "edges"))
    if not digraph:
        raise ValueError("The graph is empty. Pass (cause, effect) pairs.")
    if not nx.is_directed_acyclic_graph(digraph):
        cycle = [cause for cause, _ in nx.find_cycle(digraph)]
        path = " -> ".join(repr(name) for name in [*cycle, cycle[0]])
        raise ValueError(f"The graph has a cycle: {path}. Remove or reverse one of these edges.")
    return digraph
