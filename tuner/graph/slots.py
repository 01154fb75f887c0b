"""Gives each tensor that crosses between tasks its slot, and its place in that slot."""

from collections.abc import Callable, Collection, Iterator, Mapping

from tuner.graph.passes.find_views import owner_of
from tuner.ir.sizes import Size, product
from tuner.nn.builder import Graph, Scan, variable_of
from tuner.tasks.task_graph import Offset, Role, Slot


class Slots:
    def __init__(
        self,
        graph: Graph,
        given: Mapping[str, Slot],
        held: Collection[str],
        new: Callable[[], Slot],
    ) -> None:
        """`held` names the tensors that a later block reads. `new` makes a temporary."""
        self._graph, self._new = graph, new
        self._held = {owner_of(graph, name) for name in held}
        self._places = {owner_of(graph, name): (slot, Offset()) for name, slot in given.items()}
        for past, added, whole, _ in graph.growing:
            slot = variable_slot(whole)
            self._places[past] = self._places[whole] = slot, Offset()
            self._places[owner_of(graph, added)] = slot, Offset(self._bytes(past))
        # A sequence may lie in another scan's state.
        for places in (self._of_states, self._of_items):
            for scan in graph.scans:
                self._places.update(places(scan))

    def place(self, name: str) -> tuple[Slot, Offset]:
        if (owner := owner_of(self._graph, name)) not in self._places:
            self._places[owner] = (
                variable_slot(owner) if owner in self._held else self._new(),
                Offset(),
            )
        return self._places[owner]

    def _of_states(self, scan: Scan) -> Iterator[tuple[str, tuple[Slot, Offset]]]:
        for state in scan.states:
            slot, size = self.place(state.history)[0], self._bytes(state.initial)
            start, step = (scan.steps * size, -size) if scan.reverse else (0, size)
            yield owner_of(self._graph, state.initial), (slot, Offset(start))
            yield state.previous, (slot, Offset(start, step))
            yield owner_of(self._graph, state.updated), (slot, Offset(start + step, step))

    def _of_items(self, scan: Scan) -> Iterator[tuple[str, tuple[Slot, Offset]]]:
        for item, sequence in scan.sequences.items():
            if item in self._graph.tensors:
                (slot, whole), size = self.place(sequence), self._bytes(item)
                start, step = ((scan.steps - 1) * size, -size) if scan.reverse else (0, size)
                yield item, (slot, Offset(whole.start + start, step))

    def _bytes(self, name: str) -> Size:
        tensor = self._graph.tensors[name]
        return product(tensor.shape) * tensor.dtype.size


def variable_slot(name: str) -> Slot:
    return Slot(Role.VARIABLE, variable_of(name))
