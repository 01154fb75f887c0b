"""Finds the copies that move no element, so that they can share their source's memory."""

from tuner.graph.graph import Graph


def find_views(graph: Graph) -> None:
    claimed: set[str] = set()
    for name, statement in graph.statements.items():
        sources = statement.sources
        if len(sources) != 1 or not statement.is_reshape_of(graph.tensors[sources[0]].shape):
            continue
        if name in graph.outputs:
            # The producer can write into one output, but an input or a constant must be copied.
            owner = owner_of(graph, sources[0])
            if owner not in graph.statements or owner in claimed:
                continue
            claimed.add(owner)
        graph.views.add(name)


def owner_of(graph: Graph, name: str) -> str:
    """The tensor whose memory this one is."""
    while name in graph.views:
        [name] = graph.statements[name].sources
    return name
