"""Independent calls: which form a set, and that their memory holds in every order."""

import itertools
import random
from functools import partial

import islpy as isl
import numpy as np
import onnx
import pytest

import tuner
from tests.support.branches import both_directions, towers
from tests.support.models import assert_matches, model, onnx_runtime, random_feeds, tasks_of
from tuner.cli.explain import print_explanation
from tuner.codegen.kernel_source import KernelSource, StageCost
from tuner.codegen.module_plan import Scratch, plan_module, reaches
from tuner.codegen.show_order import show_order
from tuner.compiling.given import Given
from tuner.tasks.task_graph import Role


def planned(proto, cost, threads):
    graph = tasks_of(proto)
    source = partial(KernelSource, {}, "", "", {}, [], 128)
    kernels = {key: source(stages=(cost(),)) for key in graph.distinct}
    return plan_module(graph, kernels, is_packed=True, threads=threads)


def random_graph(seed):
    rng, names, lines = random.Random(seed), ["x"], []
    for number in range(30):
        a, b = rng.choice(names[-6:]), rng.choice(names)
        lines.append(f"t{number} = MatMul({a}, {b if rng.random() < 0.3 else 'w'})")
        names.append(f"t{number}")
    ends = ", ".join(f"float[8,8] {name}" for name in names[-5:])
    return model(f"(float[8,8] x) => ({ends}) {{ {' '.join(lines)} }}", w=(8, 8))


@pytest.mark.parametrize(
    ("cost", "threads", "widest"),
    [
        (StageCost(1, 10**5), 2, 4),
        (StageCost(4, 10**7), 16, 4),
        (StageCost(64, 10**7), 2, 1),
        (StageCost(1, 100), 2, 1),
        (StageCost(1, 10**5), 1, 1),
    ],
    ids=["serial", "few items", "fill the cores", "too small to hand over", "one thread"],
)
def test_calls_form_a_set_only_where_that_gains(cost, threads, widest):
    assert max(map(len, planned(towers(), lambda: cost, threads).order)) == widest


def test_a_branch_reuses_its_own_memory():
    serial = partial(StageCost, 1, 10**5)
    short, long = (planned(towers(depth=depth), serial, 2).workspace[1] for depth in (4, 12))
    assert long == short


@pytest.mark.parametrize("seed", range(12))
def test_every_call_reads_what_was_meant_for_it_in_any_order(seed):
    plan, rng = planned(random_graph(seed), partial(StageCost, 1, 10**5), 4), random.Random(seed)
    offsets, calls = plan.workspace[0], plan.graph.calls
    assert max(map(len, plan.order)) > 1

    def places(number):
        sizes = {slot: max(ends) for slot, ends in reaches(calls[number])} | {Scratch(number): 128}
        return {p: slice(offsets[p], offsets[p] + n) for p, n in sizes.items() if p in offsets}

    for _ in range(20):
        memory, finished = np.full(plan.workspace[1], "", object), set()
        for branches in plan.order:
            # A call claims what it writes when it starts, and checks everything when it ends.
            events = [
                [(n, ends) for n in itertools.chain(*own) for ends in (False, True)]
                for own in branches
            ]
            while events := [own for own in events if own]:
                number, ends = rng.choice(events).pop(0)
                for place, span in places(number).items():
                    if not ends and place not in calls[number].inputs:
                        memory[span] = repr(place)
                    assert set(memory[span]) == {repr(place)}
                made = (s for s in calls[number].inputs if s.role in (Role.TEMPORARY, Role.OUTPUT))
                assert finished.issuperset(made)
                finished.update(calls[number].outputs if ends else ())
        assert finished == {slot for call in calls for slot in call.outputs}


def test_scans_in_a_set_print_as_a_tree_that_isl_reads():
    plan = planned(both_directions(), partial(StageCost, 1, 10**5), 2)
    text = show_order(plan.graph, plan.order)
    assert text.partition("set:")[2].count("schedule:") == 2
    points = []
    isl.Schedule(text).get_domain().foreach_point(points.append)
    assert len(points) == sum(call.steps for call in plan.graph.calls)


def test_explain_shows_a_set(capsys):
    onnx.save(towers(rows=8), "towers.onnx")
    print_explanation(Given("towers.onnx"), None, None, "all")
    tree = capsys.readouterr().out.split("# Order of calls")[1].split("\n", 1)[1]
    assert ("set:" in tree) == (tuner.system.host.usable_cores() > 1)
    isl.Schedule(tree)


@pytest.mark.parametrize("proto", [towers(rows=8), towers(11, rows="rows"), both_directions()])
def test_a_module_with_sets_is_right(proto):
    module = tuner.compile(proto, threads=4)
    shapes = (
        t.with_shape([9 if isinstance(n, str) else n for n in t.shape])
        for t in module.inputs.values()
    )
    feeds = random_feeds(shapes)
    first = module.run(feeds)
    assert_matches(first, onnx_runtime(proto, feeds))
    for _ in range(200):
        np.testing.assert_array_equal(module.run(feeds)["y"], first["y"])
