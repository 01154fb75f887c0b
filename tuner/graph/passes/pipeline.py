"""Optimises an imported graph."""

from collections.abc import Callable

from tuner.graph.passes.choose_layouts import choose_layouts
from tuner.graph.passes.coded_layers import coded_layers
from tuner.graph.passes.drop_unit_axes import drop_unit_axes
from tuner.graph.passes.expose_attention import expose_attention
from tuner.graph.passes.find_views import find_views
from tuner.graph.passes.fold_batch_norm import fold_batch_norm
from tuner.graph.passes.fold_constants import fold_constants
from tuner.graph.passes.inline_movement import inline_movement
from tuner.graph.passes.integer_layers import integer_layers
from tuner.graph.passes.merge_common import merge_common
from tuner.graph.passes.recognize_gelu import recognize_gelu
from tuner.graph.passes.recognize_layer_norm import recognize_layer_norm
from tuner.graph.passes.remove_dead import remove_dead
from tuner.graph.passes.settle_sizes import settle_sizes
from tuner.graph.passes.store_for_reader import store_for_reader
from tuner.nn.builder import Graph
from tuner.system.activity import counting

PASSES: tuple[Callable[[Graph], None], ...] = (
    settle_sizes,
    integer_layers,
    coded_layers,
    fold_constants,
    merge_common,
    recognize_layer_norm,
    recognize_gelu,
    drop_unit_axes,
    merge_common,
    fold_batch_norm,
    fold_constants,
    expose_attention,
    choose_layouts,
    store_for_reader,
    merge_common,
    find_views,
    inline_movement,
)


def optimize(graph: Graph) -> None:
    remove_dead(graph)
    for run_pass in counting("optimising the graph", PASSES, len(PASSES)):
        run_pass(graph)
        remove_dead(graph)
