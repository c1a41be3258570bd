"""A graph's file: a table of edges, or a format that pydot or networkx reads."""

import json
import re
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any

import networkx as nx

from ._tables import read_cells, read_encoded

DOT_TEXT = r'"(?:\\.|[^"\\])*"|//.*|#.*|/\*(?s:.*?)\*/'  # strings and comments


def read_edges(path: Path, encoding: str = "utf-8-sig") -> list[tuple[str, str]]:
    """The (cause, effect) pairs. The file's suffix names its format, and any other is a table."""
    suffix = path.suffix.lower()
    if suffix not in PARSERS:
        advice = f"A graph that is no table of edges must end in one of {', '.join(PARSERS)}."
        cells, *_ = read_cells(path, ["source", "target"], encoding, advice)
        if (incomplete := (cells == "").any(axis=1)).any():
            line = incomplete.idxmax()
            raise ValueError(f"{path}, line {line}: an edge needs a source and a target.")
        return list(cells.itertuples(index=False, name=None))

    # XML names its own encoding.
    content = path.read_bytes() if suffix in (".graphml", ".gexf") else read_encoded(path, encoding)
    try:
        graph = PARSERS[suffix](content)
    except Exception as error:  # The parsers share no kind of error.
        raise ValueError(f"{path} cannot be read as a {suffix} graph: {error}") from error
    if not graph.is_directed() or not graph.edges:
        raise ValueError(f"{path} is no directed graph. Give it edges from cause to effect.")
    return [(str(cause), str(effect)) for cause, effect in graph.edges()]


def _parse_dot(text: str) -> nx.Graph:
    from pydot.dot_parser import graphparser

    dot, *others = graphparser.parse_string(text, parse_all=True)
    if others:
        raise ValueError(f"it holds {1 + len(others)} graphs. Keep one.")
    # pydot takes an undirected edge for an arrow.
    is_directed = "--" not in re.sub(DOT_TEXT, "", text)
    return (nx.DiGraph if is_directed else nx.Graph)(list(_dot_edges(dot.obj_dict)))


def _dot_edges(graph: Any) -> Iterator[tuple[str, str]]:
    """Those of subgraphs too, which networkx's own conversion leaves out."""
    edges = _dot_parts(graph, "edges")
    for part in *edges, *graph["nodes"].get("edge", ()):  # The latter are the edges' defaults.
        if (direction := part["attributes"].get("dir", "forward").strip('"')) != "forward":
            raise ValueError(
                f"an edge has dir={direction}. Write each edge from cause to effect, and give a "
                "hidden common cause with --confounded A B."
            )
    for edge in edges:
        yield from product(*map(_dot_names, edge["points"]))
    groups = [end for edge in edges for end in edge["points"] if not isinstance(end, str)]
    for subgraph in *groups, *_dot_parts(graph, "subgraphs"):
        yield from _dot_edges(subgraph)


def _dot_names(end: Any) -> list[str]:
    """The variables at one end of an edge: a name, which may have a port, or a group in braces."""
    if isinstance(end, str):
        quoted = re.match(r'"((?:\\.|[^"\\])*)"', end)
        return [quoted[1].replace('\\"', '"') if quoted else end.partition(":")[0]]
    members = [name for name in end["nodes"] if name not in ("node", "edge", "graph")]
    members += [point for edge in _dot_parts(end, "edges") for point in edge["points"]]
    return [name for part in members + _dot_parts(end, "subgraphs") for name in _dot_names(part)]


def _dot_parts(graph: Any, kind: str) -> list[Any]:
    return [part for parts in graph[kind].values() for part in parts]


def _parse_node_link(text: str) -> nx.Graph:
    record = json.loads(text)
    key = "links" if "links" in record else "edges"
    if not isinstance(record, dict) or not {"nodes", key} <= record.keys():
        raise ValueError("it lacks the `nodes` and `edges` of networkx's node-link form.")
    graph = nx.DiGraph() if record.get("directed", True) else nx.Graph()
    graph.add_edges_from((edge["source"], edge["target"]) for edge in record[key])
    return graph


def _parse_edge_list(text: str) -> nx.Graph:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):  # networkx would skip it
        if len(line.partition("#")[0].split()) == 1:
            raise ValueError(f"line {number} needs a cause and an effect, with a space between.")
    return nx.parse_edgelist(lines, create_using=nx.DiGraph)


PARSERS: dict[str, Callable[[Any], nx.Graph]] = {
    ".dot": _parse_dot,
    ".gv": _parse_dot,
    ".gml": nx.parse_gml,
    ".graphml": nx.parse_graphml,
    ".gexf": lambda content: nx.read_gexf(BytesIO(content), relabel=True),
    ".json": _parse_node_link,
    ".net": lambda text: nx.parse_pajek(text.strip()),
    ".edgelist": _parse_edge_list,
    ".adjlist": lambda text: nx.parse_adjlist(
        filter(str.strip, text.split("\n")), create_using=nx.DiGraph
    ),
}
